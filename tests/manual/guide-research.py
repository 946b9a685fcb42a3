"""The first rows of Adult: enough to train on, and 1,000 for the comparison."""

import runpy

import polars as pl

table = runpy.run_module("manual.guide-risk-model")["table"]
pl.read_parquet(table.read_bytes()).head(13_000).write_parquet(table)
