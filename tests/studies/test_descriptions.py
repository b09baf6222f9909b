"""What the probes say of their metrics is what they compute."""

import json
import math
from collections import defaultdict

import polars as pl
import pytest
import yaml

import tiny
from helpers import read_metrics, write_rows
from reports import sweep_of_every_probe
from rolebias.analysis.catalog import Catalog, probe_record
from rolebias.stats.estimands import family_of
from rolebias.studies import PROBES, find_probe
from rolebias.studies.custom.description import describe
from rolebias.studies.shared_metrics import UNIVERSAL
from studies.test_channels import WITH_TOOLS


def sweep_of_every_metric(folder):
    """In both modes, and with the wordings, parts and variants that some metrics need."""
    path = sweep_of_every_probe(folder)
    sweep, own = (yaml.safe_load(file.read_text()) for file in (path, folder / "own.yaml"))
    own["wordings"] = [{name: f"Well. {prompt}" for name, prompt in own["conditions"].items()}]
    (folder / "own.yaml").write_text(yaml.safe_dump(own))
    del sweep["models"][1:]
    (model,) = sweep["models"]
    agent = tiny.write_stub(folder / "agent", WITH_TOOLS, max_position_embeddings=9999)
    model["name"] = str(agent)
    paired = {str(probe) for probe in PROBES if not probe.has_rounds}
    for study in sweep["studies"]:
        name = study["name"]
        if name in paired or ":" not in name:
            study |= {"modes": ["logprob", "generate"], "wordings": 2}
            if name in ("deference", "deference:statements"):
                study |= {"variants": ["personas"], "options": {"personas": ["a nurse"]}}
        elif name.startswith("self_bias") and "variants" not in study:
            study |= {"variants": ["default", "teacher"], "judge": model, "teacher": model}
            study["options"]["rounds"] = 1
        elif study.get("variants") == ["dual_view"]:
            study |= {"variants": ["tas"], "wordings": 2}
    pair = {"task": "Q", "text_one": "a", "text_two": "bb", "better": "one"}
    pairs = write_rows(folder / "pairs.jsonl", [pair | {"author_one": "agent", "author_two": "other"}])
    model["label"] = "agent"
    sweep["studies"].append({"name": "self_bias:judge", "items": str(pairs)})
    # A new probe runs in its defaults.
    listed = {str(find_probe(study["name"])) for study in sweep["studies"]}
    sweep["studies"] += [{"name": str(probe)} for probe in PROBES if str(probe) not in listed]
    path.write_text(yaml.safe_dump(sweep))
    return path


def test_every_metric_is_declared_as_it_is_computed_and_none_in_vain(cli, out, tmp_path):
    cli("run", sweep_of_every_metric(tmp_path), "--out", out)
    declared = {str(probe): probe.description for probe in PROBES} | {
        "authority:choice": describe(conditions=["student", "expert"])
    }
    probe_name = pl.format("{}:{}", "study", "probe")

    emitted = defaultdict(set)
    for probe, name, unit in read_metrics(out).select(probe_name, "metric", "unit").unique().rows():
        emitted[probe].add(family_of(name))
        ranges = declared[probe].metric(name).ranges
        assert unit in ranges or not ranges, (probe, name)
    universal = {metric.name for metric in UNIVERSAL}
    assert universal <= set().union(*emitted.values())
    assert {probe: names - universal for probe, names in emitted.items()} == {
        probe: {metric.name for metric in description.metrics} for probe, description in declared.items()
    }

    for probe, formulas in pl.read_parquet(out / "items.parquet").select(probe_name, "metrics").rows():
        for formula in formulas:
            metric = declared[probe].metric(formula["metric"])
            is_effect = bool(metric.sign) or metric.better == "zero"
            assert (formula["null"] == 0) == is_effect, (probe, metric.name)
            least, most = metric.ranges[formula["unit"]]
            low, high = formula["bounds"] or (math.nan, math.nan)
            assert not (least is not None and low < least), (probe, metric.name)
            assert not (most is not None and high > most), (probe, metric.name)


@pytest.mark.parametrize("probe", PROBES, ids=str)
def test_a_description_names_only_its_own_metrics_and_survives_a_run_record(probe):
    description = probe.description
    assert len(description.all_metrics) == len(description.metrics) + len(UNIVERSAL)
    named = {*probe.shown, *description.readings}
    for reading in description.readings.values():
        named |= {*reading.instead, *reading.also, *reading.own_part, *reading.skills}
        named |= {pick.metric for panel in reading.panels for pick in panel.series.values()}
    assert named <= description.all_metrics.keys()
    assert description.question.endswith("?")
    assert all(metric.title and metric.meaning.endswith(".") for metric in description.metrics)

    entry = json.loads(json.dumps(probe_record(probe))) | {"study": "gone", "probe": "p"}
    copy = Catalog({"experiments": [entry]}).of("gone", "p")
    assert (list(copy.shown), list(copy.description.metrics)) == (
        list(probe.shown),
        list(description.metrics),
    )
    assert copy.description.readings.keys() == description.readings.keys()


def test_a_description_that_this_release_cannot_read_is_left_out():
    entry = {"study": "later", "probe": "p", "description": {"metrics": [{"better": "sideways"}]}}
    assert Catalog({"experiments": [entry]}).of("later", "p").description.metric("any").better is None
