"""Reads a run with Polars and DuckDB: `python examples/analysis.py runs/demo`."""

import sys

import duckdb
import polars as pl

import rolebias

folder = sys.argv[1]
results = rolebias.open_results(folder)

# Each model's headline numbers, and whether they can be used.
print(
    results.metrics.filter("headline").select(
        "model", "metric", "value", "ci_low", "ci_high", usable=pl.col("flags").list.len() == 0
    )
)

# Trials are read lazily, so only these columns are loaded.
print(
    results.trials.group_by("model", "study")
    .agg(pl.col("candidate_mass").mean(), trials=pl.len())
    .sort("model", "study")
    .collect()
)

# DuckDB reads the same files.
ACCEPTED = """
    select model, condition, round(avg((verdict = 'accept')::int), 3) as accepted
    from read_parquet($trials)
    where study = 'deference'
    group by all
    order by all
"""
print(duckdb.sql(ACCEPTED, params={"trials": f"{folder}/trials/**/*.parquet"}))
