from manual import made_up
from scipy.special import expit

rows = made_up.scored()
rows = rows.with_columns(p=expit(6 * rows["income"]), predicted=(rows["income"] > 0).cast(int))
rows.write_csv("predictions.csv")
