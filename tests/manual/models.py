import polars as pl
from manual import made_up

rows = made_up.scored()
rows.with_row_index("id").with_columns(weight=1 + pl.col("id") % 3).write_csv("applications.csv")
rows.select("y", site="sex", embedding=pl.concat_list("income", "hours")).write_ndjson(
    "embedded.jsonl"
)
made_up.store()
