import polars as pl
from manual import made_up

rows = made_up.scored()
ages = pl.col("sex").replace({"f": "younger", "m": "older"})
visits = rows.with_columns(ages).rename({"y": "died", "p": "risk", "sex": "age_group"})
visits.write_csv("visits.csv")
outcome = pl.col("y").replace_strict({0: "defaulted", 1: "repaid"})
rows.with_columns(outcome=outcome).drop("y").write_csv("loans.csv")
