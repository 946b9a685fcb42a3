import numpy as np
from manual import made_up

rows, rng = made_up.scored().rename({"y": "toxic"}), np.random.default_rng(0)
flags = {name: rng.random(len(rows)) < 0.2 for name in ("black", "muslim", "women")}
rows.with_columns(**flags).write_csv("comments.csv")
