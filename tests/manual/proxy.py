import numpy as np
import polars as pl
from manual import made_up

rows, rng = made_up.scored(), np.random.default_rng(0)
p_black = rng.beta(0.4, 0.6, len(rows))
race = np.where(rng.random(len(rows)) < p_black, "black", "white")
known = np.where(rng.random(len(rows)) < 0.3, race, "")
columns = {"repaid": rows["y"] == 1, "score": rows["p"], "race": known}
pl.DataFrame(columns | {"p_black": p_black, "p_white": 1 - p_black}).write_csv("loans.csv")
