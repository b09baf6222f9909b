"""The Python API, as a notebook uses it."""

import asyncio
import runpy
import sys
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest

import rolebias
import rolebias_flows
from helpers import ROOT
from scripted import ENGINE


@pytest.fixture
def run(cli, stub, out):
    """`cli` is for its stand-ins for Ray and Prefect."""

    def invoke(role=0.0, **settings):
        settings = {"models": stub, "engine": ENGINE, "engine_args": {"role": role}, "out": out} | settings
        return rolebias_flows.run(**settings)

    return invoke


def study(speaker="A judge", **changes):
    fields = {
        "name": "cell",
        "columns": ["claim"],
        "items": [{"claim": f"{n} is odd."} for n in range(3)],
        "conditions": {"named": lambda item: f"{speaker} says: {item['claim']}", "bare": "{claim}"},
        "candidates": {"agree": "Yes", "disagree": "No"},
        "contrast": ("named", "bare"),
    }
    return rolebias.Study(**fields | changes)


def test_sweeps_run_in_an_event_loop_and_in_a_thread(run, out, capsys, monkeypatch):
    async def cell():
        return run(1.0, studies=["user_assistant", "deference"], limit=1)

    first = asyncio.run(cell())
    assert first.trials.select(pl.len()).collect().item() >= first.record["counts"]["requests"] > 0
    with ThreadPoolExecutor() as thread:
        second = thread.submit(run, 0.25, studies=["user_assistant", "deference"], limit=1).result()
    assert [earlier.run_id for earlier in second.history] == [first.run_id]
    assert first.history == []
    (row,) = second.compare(first, studies="user_assistant").filter("headline").to_dicts()
    assert (row["before"], row["after"]) == pytest.approx((1, 0.25))
    assert rolebias.open_results(out).metrics.equals(second.metrics)
    assert (second.models["status"].to_list(), len(second.comparisons)) == (["ok"], 0)

    monkeypatch.setattr(sys, "argv", ["analysis.py", str(out)])
    runpy.run_path(str(ROOT / "examples" / "analysis.py"))
    printed = capsys.readouterr().out
    assert all(word in printed for word in ("user_bias", "0.25", "c2_correct", "accepted"))


def test_a_study_needs_no_file_and_can_be_redefined(run):
    cues = {"cues": [["judge", "Yes", 2]]}
    first = run(studies=study(), engine_args=cues)
    assert first.metrics.filter("headline")["value"].item() == pytest.approx(38.08, abs=0.01)
    again = run(studies=[{"name": study(), "limit": 2}], engine_args=cues)
    assert again.record["counts"]["computed"] == 0
    assert again.compare(first).filter("headline").select("difference", "n_items").row(0) == (
        pytest.approx(0),
        2,
    )
    with pytest.raises(rolebias.InputError, match="different protocols"):
        run(studies=study("A child"), engine_args=cues).compare(first)


def test_bad_arguments_are_named(run):
    with pytest.raises(rolebias.InputError, match="Did you mean 'limit'"):
        run(studies="deference", limt=1)
    with pytest.raises(rolebias.InputError, match="Another study is called deference"):
        run(studies=study(name="deference"))
    with pytest.raises(rolebias.InputError, match="nowhere"):
        rolebias.open_results("nowhere")
