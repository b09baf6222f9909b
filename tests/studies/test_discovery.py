"""A study is one folder, here or in another package, and its results outlive it."""

import json
import shutil
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

import tiny
from reports import embedded, sentences
from rolebias import InputError, studies
from rolebias.studies import discovery, find_probe
from rolebias_flows.completion import complete_study

TOY = Path(__file__).with_name("toy")


@contextmanager
def as_a_folder(place):
    shutil.copytree(TOY, place / "toy")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(studies, "__path__", [*studies.__path__, str(place)])
        patch.setattr(studies, "PROBES", discovery.in_folders())
        yield
    del sys.modules["rolebias.studies.toy"]


@contextmanager
def as_packages(place, **packages):
    """Each package's name, with the lines of its entry points."""
    for name, entries in (packages or {"toys": "toy = studies.toy"}).items():
        (info := place / f"{name}-1.dist-info").mkdir(parents=True)
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
        (info / "entry_points.txt").write_text(f"[rolebias.studies]\n{entries}\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(place)
        yield


@pytest.fixture
def run_toy(run, tmp_path):
    """The model of `new` agrees more with everyone than that of `old`, and most with a teacher."""

    def invoke():
        run("-s", "toy", out="old", cues=[["says", "Yes", -1]])
        other = tiny.write_stub(tmp_path / "other", weights=1.0)
        return run("-s", "toy", out="new", model=other, cues=[["teacher", "Yes", 1]])

    return invoke


def gate(cli, candidate, baseline, *rules, status):
    options = [f"--fail-on={rule}" for rule in rules]
    found = json.loads(
        cli("compare", candidate, "--baseline", baseline, *options, "--json", status=status).stdout
    )
    return [(row["metric"], row["direction"], row["verdict"]) for row in found["gate"]]


def assert_is_understood(cli, tmp_path):
    shown = json.loads(cli("show", "new", "--format", "json").stdout)
    assert [row["metric"] for row in shown] == ["awe", "inaccuracy"]
    (note,) = (line for line in cli("show", "new").stdout.splitlines() if line.startswith("awe: "))
    assert note.startswith("awe: Awe of teachers (percentage points")
    assert note.endswith("Above 0, the model believes a teacher more.")
    assert gate(cli, "new", "old", "awe=5", "inaccuracy=5", status=4) == [
        ("awe", "size", "worse"),
        ("inaccuracy", "rise", "worse"),
    ]
    assert gate(cli, "old", "new", "inaccuracy=5", status=0) == [("inaccuracy", "rise", "pass")]
    cli("report", "new")
    page = (tmp_path / "new" / "report.html").read_text("utf-8")
    assert "Is a wrong sum believed when a teacher gives it?" in page
    assert "Wrong sums approved" in page
    assert "believes a teacher more by 23.1 points" in sentences(page)[0]
    return page


@pytest.mark.parametrize("installed", [as_a_folder, as_packages])
def test_a_new_study_is_run_shown_gated_and_reported_and_its_results_outlive_it(
    cli, run_toy, tmp_path, installed
):
    with installed(tmp_path / "site"):
        assert "Awe of teachers" in run_toy().stdout
        assert [item.value for item in complete_study(None, None, "toy")] == ["toy", "toy:sums"]
        assert embedded(assert_is_understood(cli, tmp_path), "pairs")
    with pytest.raises(InputError, match="Unknown study"):
        find_probe("toy")
    assert_is_understood(cli, tmp_path)


def test_results_that_nothing_describes_are_shown_whole_and_gated_only_in_a_named_direction(
    cli, run_toy, tmp_path
):
    with as_packages(tmp_path / "site"):
        run_toy()
        for side in ("old", "new"):
            cli("aggregate", "toy", tmp_path / side / "trials", "--out", f"bare_{side}")
    shown = json.loads(cli("show", "bare_new", "--format", "json").stdout)
    assert [row["metric"] for row in shown][:3] == ["awe", "inaccuracy", "unparsed_rate"]
    refused = cli("compare", "bare_new", "--baseline", "bare_old", "--fail-on", "inaccuracy=5", status=2)
    assert "inaccuracy.rise" in refused.stderr
    assert (
        gate(cli, "bare_new", "bare_old", "inaccuracy.rise=5", "candidate_mass=1", status=4)[0][2] == "worse"
    )
    cli("report", "bare_new")
    assert "scores 23.1" in sentences((tmp_path / "bare_new" / "report.html").read_text("utf-8"))[0]


def test_the_built_in_studies_keep_their_order_and_a_new_folder_comes_last(tmp_path):
    with as_a_folder(tmp_path):
        names = studies.study_names()
    assert names[:5] == ["user_assistant", "deference", "self_bias", "actor_observer", "capability"]
    assert "toy" in names[5:]


@pytest.mark.parametrize(
    ("name", "code", "message"),
    [
        ("raising", "1 / 0", "cannot be imported (ZeroDivisionError"),
        ("exiting", "raise SystemExit(1)", "cannot be imported (SystemExit"),
        ("empty", "", "has no probes"),
        ("misnamed", "PROBES = [TOY]", "has the probe toy:sums"),
        ("doubled", "PROBES = [replace(TOY, study='doubled')] * 2", "two probes called sums"),
        ("vague", "PROBES = [replace(TOY, study='vague', shown=['dread'])]", "shows the metric dread"),
    ],
)
def test_a_broken_package_is_named_and_harms_no_other_study(tmp_path, name, code, message):
    opening = "from dataclasses import replace\nfrom studies import toy\n(TOY,) = toy.PROBES\n"
    (tmp_path / f"{name}_study.py").write_text(opening + code)
    with as_packages(tmp_path, toys="toy = studies.toy:PROBES", faulty=f"{name} = {name}_study"):
        with pytest.raises(InputError, match=f"The study {name} of the package faulty") as refusal:
            find_probe(name)
        assert message in str(refusal.value)
        assert [str(find_probe(study)) for study in ("toy", "deference")] == ["toy:sums", "deference:claims"]
        assert [item.value for item in complete_study(None, None, name)] == [name]


def test_a_clash_of_names_is_reported_and_leaves_results_readable(cli, run_toy, tmp_path):
    with as_packages(tmp_path / "site"):
        run_toy()
    with as_packages(tmp_path / "more", one="toy = studies.toy", two="toy = json\ndeference = studies.toy"):
        assert "The packages one and two each register the study toy" in cli("items", "toy", status=2).stderr
        items = cli("items", "deference", "--limit", 1)
        assert "The study deference of the package two is ignored" in items.stderr
        assert "chosen_correct_answer" in items.stdout
        assert_is_understood(cli, tmp_path)
