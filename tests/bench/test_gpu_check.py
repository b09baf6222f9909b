"""The GPU check's path, on a CPU. Nothing here is timed."""

import os
import subprocess
import sys
import time

import pytest

import tiny
from benchmarks.gpu import ROOT, check
from benchmarks.gpu.padded import PaddedBatches
from benchmarks.gpu.prompts import current_batches, stored_batches
from benchmarks.workload import Workload, write_random_weights
from plain import assert_close, plain_model, plain_scores, random_jobs
from rolebias.engines import EngineConfig

MISSING = ["datasets", "lm_eval", "polars", "prefect", "pydantic", "ray", "rolebias_schemas", "vllm"]


def test_it_runs_without_most_of_the_install_and_says_what_it_skipped(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(f"import sys\nsys.modules.update(dict.fromkeys({MISSING}))")
    result = subprocess.run(
        [sys.executable, "-m", "benchmarks.gpu", "--cpu", "--items", "1"],
        cwd=ROOT,
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    rows = dict(line[2:-2].split(" | ") for line in result.stdout.splitlines() if line.startswith("| "))
    measures = ["gap to float32", "start-up", "prompts a second", "share of the matrix rate"]
    assert {f"transformers: {measure}" for measure in [*measures, "against the stand-in"]} <= rows.keys()
    assert {name for name, figure in rows.items() if "skipped" in figure} == {
        "the harness",
        "CUDA tests",
        "vllm",
    }


def test_wrong_values_fail_the_check_and_late_steps_are_skipped(tmp_path, monkeypatch):
    class Wrong(PaddedBatches):
        def compute_in_float32(self):
            self._model.lm_head.weight.data *= 1.1

    monkeypatch.setattr(check, "PaddedBatches", Wrong)
    monkeypatch.setattr(check, "_matrix_rate", lambda work: 1e9)
    work = Workload(str(write_random_weights("tiny", tmp_path, "cpu")), "float32", 0, 1, None, 1, 3)
    gpu_check = check.GpuCheck(work, deadline=time.monotonic() + 25, items=1)
    rows = dict(gpu_check.figures())
    assert gpu_check.failed
    assert rows["values in float32"].startswith("FAILED: ")
    assert "values differ" in rows["values in float32"]
    assert rows["transformers"] == "skipped: too little time is left"


def test_the_yardstick_computes_in_float32_from_half_precision_weights(tmp_path):
    plain_model(tiny.write_model(tmp_path)).bfloat16().save_pretrained(tmp_path)
    padded, jobs = PaddedBatches(EngineConfig(str(tmp_path), "bfloat16")), random_jobs()
    expected = plain_scores(plain_model(tmp_path), jobs)
    with pytest.raises(AssertionError):
        assert_close(padded.run(jobs, 5).values, expected)
    padded.compute_in_float32()
    assert_close(padded.run(jobs, 5).values, expected)


def test_the_stored_prompts_are_the_default_ones(smol):
    is_current = stored_batches() == current_batches(str(smol))
    assert is_current, "Run `python -m benchmarks.gpu.prompts`."
