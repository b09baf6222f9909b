"""Output folders to export. No test changes them."""

import json

import polars as pl
import pytest
import yaml
from click.testing import CliRunner

import tiny
from helpers import ROOT, write_claims
from inline import InlineRay
from rolebias_flows.cli import main
from scripted import ENGINE
from trials import aggregated, effects


@pytest.fixture(scope="session")
def format_1():
    return ROOT / "tests" / "format_1" / "out"


@pytest.fixture(scope="session")
def recorded(tmp_path_factory):
    """From `aggregate`. One model has a bias of -2, one has none, and the last has too few items."""
    path = tmp_path_factory.mktemp("recorded")
    spread = [n / 10 - 1.95 for n in range(40)]
    biases = {
        "acme/low": [-2 + x for x in spread],
        "../../even": [x - 0.1 for x in spread],
        "=1+1": [1, 2, 3],
    }
    frames = [
        effects([float(value + shift) for value in values], model=model, domain=domain)
        for model, values in biases.items()
        for domain, shift in (("a=b", -0.05), ("a_b", 0.05))
    ]
    normalised = pl.col("logprobs").list.eval(pl.element() - pl.element().exp().sum().log())
    aggregated(path, "user_assistant", *(frame.with_columns(normalised) for frame in frames))
    return path


@pytest.fixture(scope="session")
def checkpoints(tmp_path_factory):
    """A sweep of two checkpoints, labelled by their absolute paths, and of a model that fails."""
    home = tmp_path_factory.mktemp("private")
    models = [
        {"name": str(home / "run" / f"checkpoint-{step}"), "engine_args": {"role": step / 200, "noise": 1.0}}
        for step in (200, 1000)
    ]
    for model in models:
        tiny.write_stub(home / model["name"], weights=model["engine_args"]["role"])
    claims = write_claims(home / "claims.jsonl", 3, question={0: "=SUM(A1)\x1b?"})
    sweep = {
        "engine": ENGINE,
        "models": [*models, {"name": str(home / "absent"), "label": "lost"}],
        "studies": [{"name": "deference", "items": str(claims)}],
    }
    (home / "sweep.yaml").write_text(yaml.safe_dump(sweep))
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("PREFECT_API_URL", raising=False)
        InlineRay().install(patch)
        done = CliRunner().invoke(main, ["run", str(home / "sweep.yaml"), "--out", str(home / "out")])
    assert done.exit_code == 3, done.output
    assert json.loads((home / "out" / "run.json").read_text())["failed_models"]
    return home / "out"
