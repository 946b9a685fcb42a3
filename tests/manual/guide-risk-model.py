"""The real table, which ships with the package, at the path that it has in a clone."""

from importlib.resources import files
from pathlib import Path

table = Path("src/worstgroup/inputs/adult.parquet")
table.parent.mkdir(parents=True)
table.write_bytes((files("worstgroup.inputs") / "adult.parquet").read_bytes())
