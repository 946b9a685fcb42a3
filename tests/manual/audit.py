import numpy as np
from manual import made_up
from scipy.special import expit

rows = made_up.scored().rename({"y": "outcome", "p": "p_old"})
ages = np.random.default_rng(0).integers(18, 90, len(rows))
rows.with_columns(p=expit(6 * rows["income"]), age=ages).write_csv("predictions.csv")
