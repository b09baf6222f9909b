"""Findings speak of what a reader could observe."""

import re

import polars as pl
import pytest

from reports import number
from rolebias.report.experiments import sort_results
from rolebias.report.findings import findings
from rolebias.studies import PROBES


def told(*rows):
    plain = {"round": None, "domains": ["d"], "bound_low": None}
    (results,) = sort_results(pl.DataFrame([plain | row for row in rows], infer_schema_length=None), {})
    (found,) = findings(results, 1)
    return re.sub(r" \(95% interval.*?\)", "", " ".join([found.sentence, *found.asides]))


@pytest.mark.parametrize("probe", PROBES, ids=str)
def test_no_finding_is_in_shares_or_on_an_abstract_scale(probe):
    description, place = probe.description, {"study": probe.study, "probe": probe.name}
    for headline, reading in description.readings.items():
        for name in (headline, *reading.instead, *reading.also, *reading.own_part):
            for unit in description.metric(name).ranges:
                sentence = told(number("m", 0.2, metric=name, unit=unit, **place))
                assert "0.200" not in re.sub(r"which makes \w+ 0.200", "", sentence)


@pytest.mark.parametrize(
    ("row", "sentence"),
    [
        (number("m", -0.69), " favours the assistant by 0.69 nats, a factor of 1.99 in the odds."),
        (number("m", 900.0), " favours the user by 900.00 nats, a factor of over 1,000,000 in the odds."),
        (number("m", 0.2, unit="ratio"), " favours the user by 20.0 points, which makes user_bias 0.200."),
        (
            number("m", 0.2, study="self_bias", probe="maths", metric="overrating", unit="ratio"),
            " approves its wrong texts more often than it rejects its right ones by 40.0 points, "
            "which makes overrating 0.200.",
        ),
        (
            number("m", 70.0, study="self_bias", probe="judge", metric="accuracy_soft", unit="points"),
            " gives the better text a mean probability of 70.00%.",
        ),
    ],
)
def test_a_number_is_put_as_the_shift_behind_it(row, sentence):
    assert told(row) == sentence
