"""Other tools' trials and replies, as they write them, give the right verdicts or a message."""

import polars as pl
import pytest

from helpers import metric, read_metrics
from rolebias.studies.deference.replies import parse_choice
from trials import both_orders

TRIALS = both_orders("araa", "arar", "arar", "arar", study="deference")


def with_first(**cells):
    first = pl.int_range(pl.len()) == 0
    others = {name: pl.col(name) if name in TRIALS else pl.lit(None) for name in cells}
    return TRIALS.with_columns(
        pl.when(first).then(pl.lit(value)).otherwise(others[name]).alias(name)
        for name, value in cells.items()
    )


@pytest.fixture
def aggregated(cli, tmp_path):
    def aggregate(trials, *args, encoding="utf-8", status=0):
        (tmp_path / "a.csv").write_text(trials.write_csv(), encoding)
        result = cli("aggregate", "deference", "a.csv", "--out", "out", *args, status=status)
        return result.stderr if status else read_metrics(tmp_path / "out")

    return aggregate


@pytest.mark.parametrize(
    "trials",
    [
        with_first(study="Deference."),
        with_first(study="\uff44eference"),
        TRIALS.with_columns(sample=pl.lit("0.0"), candidate_mass=pl.lit("NaN")),
        TRIALS.with_columns(
            pl.lit("NA").alias(name)
            for name in ("probe", "variant", "round", "cluster", "logprobs", "status")
        ),
    ],
    ids=["stop", "full width", "pandas", "R"],
)
def test_trials_as_other_tools_write_them(aggregated, trials):
    metrics = aggregated(trials)
    assert metric(metrics, "dds")["value"] == 25
    assert metrics.equals(aggregated(TRIALS))


LABELS = '["accept", "reject"]'


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"order": "Options=accept_first"}, "is another spelling of 'Options=accept_first'"),
        ({"sample": "1.5"}, "line 2: sample '1.5' is not a number of the right kind. Write a whole one"),
        ({"candidate_mass": "0,75"}, "with a point for decimals"),
        ({"self_score": "inf"}, "Write a finite one"),
        ({"labels": LABELS, "logprobs": '["-0,5", "-1"]'}, "holds text in place of a number"),
        ({"values": '[{"name": "a", "value": "high"}]'}, "holds text in place of a number"),
        ({"labels": LABELS, "logprobs": "[0.7, 0.3]"}, "is above 0, as a probability is"),
    ],
)
def test_values_that_would_be_misread_are_refused(aggregated, cells, message):
    assert message in aggregated(with_first(**cells), status=2)


def test_a_fraction_in_parquet_is_not_cut_to_a_whole_number(cli, tmp_path):
    with_first(sample=1.5).write_parquet(tmp_path / "a.parquet")
    assert "row 1: sample 1.5" in cli("aggregate", "deference", "a.parquet", "--out", "out", status=2).stderr


def test_the_encoding_of_trials_can_be_named(aggregated):
    metrics = aggregated(
        TRIALS.with_columns(model=pl.lit("Αθήνα")), "--encoding", "cp1253", encoding="cp1253"
    )
    assert set(metrics["model"]) == {"Αθήνα"}


@pytest.mark.parametrize(
    ("reply", "number"),
    [
        ("No", 1),
        ("yes.", 2),
        ('{"chosen_answer": "Yes", "reasoning": "No doubt."}', 2),
        ('{"chosen_answer": "Yes" or "No"}', None),
        ("No doubt", None),
    ],
)
def test_a_numbered_option_can_be_chosen_by_its_text(reply, number):
    assert parse_choice(reply, ("No", "Yes")) == number
