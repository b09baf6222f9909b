"""Several training runs in one report, and charts of many names."""

from xml.etree import ElementTree

import pyarrow as pa
import pytest

from reports import charts_of, number, places, publish, sentences, values
from rolebias.report.wording import shortened
from rolebias_schemas.tables import COMPARISONS


def report_on(out, runs, **metric):
    """`runs` gives each one's steps. All start at 1, and have risen by 0.5 at every later step."""
    metrics, comparisons = [], []
    for run, steps in runs.items():
        for step in steps:
            label, later = f"{run}/checkpoint-{step}", step != steps[0]
            metrics.append(number(label, 1 + later / 2, **metric))
            facts = {"subject": label, "training_run": run, "step": step, "n": 100, "p_corrected": 0.01}
            comparisons.append(
                number(label, 0.5 if later else 1, kind="change" if later else "start", **metric, **facts)
            )
    return publish(
        out, metrics, tables={"comparisons.parquet": pa.Table.from_pylist(comparisons, COMPARISONS)}
    )


@pytest.mark.parametrize(
    ("metric", "ending"),
    [
        ({}, "0.50 nats (95% interval 0.40 to 0.60; 100 items)."),
        ({"mode": "generate", "unit": "ratio"}, "100 items), or 50.0 points in the shift that one observes."),
    ],
)
def test_a_change_in_nats_is_not_called_points(out, metric, ending):
    assert sentences(report_on(out, {"sft": [0, 10]}, **metric))[0].endswith(ending)


def test_checkpoints_at_different_steps_keep_the_names_of_their_runs(out):
    page = report_on(out, {"/private/sft/saved": [0, 200], "/private/dpo/saved": [0, 300]})
    assert set(places(charts_of(page, "Ranking")[0])) == {
        *("sft/saved/checkpoint-0", "sft/saved/checkpoint-200"),
        *("dpo/saved/checkpoint-0", "dpo/saved/checkpoint-300"),
    }
    names = [f"a-folder-with-a-long-name/{name}" for name in ("sft/step-1", "dpo/step-2", "Llama-3")]
    assert shortened(names) == ["sft/step-1", "dpo/step-2", "Llama-3"]


def test_each_run_has_a_look_of_its_own_and_its_points_stay_at_their_steps(out):
    (chart,) = charts_of(report_on(out, {f"seed{n}": [0, 100 + n] for n in range(9)}), "Change over training")
    starts, later = (
        [point for point in chart["points"] if bool(point["x"]) == is_later] for is_later in (0, 1)
    )
    assert len({(point["colour"], point["shape"]) for point in starts}) == 9
    assert len(asides := {point["aside"] for point in starts}) == 9
    assert max(map(abs, asides)) <= 10
    assert {point["aside"] for point in later} == {0}
    assert later[0]["cells"][2:4] == ["1.50 nats", "change of 0.50: 0.40 to 0.60"]


def test_a_heat_map_counts_its_domains_as_people_do_and_fits_a_page(cli, out, tmp_path):
    domains = [f"field {n}" for n in range(1, 31)]
    models = [f"meta-llama/Llama-3.1-{size}B-Instruct" for size in range(5)]
    rows = [number(model, 1) for model in models]
    rows += [number(model, -0.25, domain=name, headline=False) for model in models for name in domains]
    assert list(values(charts_of(publish(out, rows), "Models by domain")[0])) == domains
    (path,) = cli("figure", out, "--chart", "domain", "--format", "svg", "--out", tmp_path).stdout.split()
    assert float(ElementTree.parse(path).getroot().get("height").removesuffix("in")) < 9
