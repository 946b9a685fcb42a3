import polars as pl
from manual import made_up, made_up_networks

rows = made_up.scored()
rows.rename({"y": "outcome"}).with_row_index("case").write_csv("visits.csv")
rows.with_columns(pl.Series("review", made_up.texts(len(rows)))).write_csv("reviews.csv")
made_up.store("birds-store", label="y")
made_up.add_pictures("birds-store", made_up_networks.pictures())
made_up_networks.siglip()
