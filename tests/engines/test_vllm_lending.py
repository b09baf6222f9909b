"""vLLM shares prefixes to the token, and stays exact when it cannot."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import tiny
from plain import assert_close, assert_greedy, plain_model, plain_scores, random_jobs
from rolebias.engines import EngineConfig, GenerateJob, load_engine
from rolebias.engines.tree import PrefixTree, shared_length
from rolebias.engines.vllm.kind import VllmKind
from rolebias.engines.vllm.lending import plan_loans


@given(st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=5), min_size=1, max_size=30))
def test_each_prompt_borrows_all_that_an_earlier_one_has(prompts):
    prompts.sort()
    for number, (prompt, (lender, _)) in enumerate(zip(prompts, plan_loans(prompts), strict=True)):
        shared = [shared_length(prompt, earlier) for earlier in prompts[:number]]
        assert lender == (shared.index(max(shared)) if any(shared) else None)


@pytest.fixture
def start(tmp_path, monkeypatch):
    monkeypatch.setattr(VllmKind, "harmless_args", VllmKind.harmless_args | {"num_gpu_blocks_override"})
    engines = []

    def load(model_type="llama", config=None, **args):
        folder = tiny.write_model(tmp_path, model_type, head_dim=32, **config or {})
        model = plain_model(folder)
        engines.append(load_engine("vllm", EngineConfig(str(folder), max_length=256, args=args)))
        return engines[-1], model

    yield load
    for engine in engines:
        engine.close()


@pytest.mark.vllm
def test_each_distinct_token_is_computed_once_and_progress_moves(start):
    engine, model = start()
    jobs = {tuple(job.context): job._replace(candidates=[[5], [6]]) for job in random_jobs(16)}
    jobs = [job._replace(context=[*job.context, 1]) for job in jobs.values()]  # none is a prefix of another
    progress = []
    with torch.nn.modules.module.register_module_forward_hook(
        lambda *_: progress.append(engine.info.jobs_done)
    ):
        found = engine.score(jobs)
    assert_close(found, plain_scores(model, jobs))
    assert engine.info.tokens_computed == len(PrefixTree([job.context for job in jobs]))
    assert progress == sorted(progress)
    assert len(set(progress)) > 3
    assert engine.info.jobs_done == len(jobs)


@pytest.mark.vllm
def test_a_cache_that_barely_holds_a_request_stays_exact(start):
    engine, model = start(num_gpu_blocks_override=16, max_num_batched_tokens=48)
    assert "to the token" in engine.info.method
    jobs = random_jobs(30)
    assert_close(engine.score(jobs), plain_scores(model, jobs))
    replies = [GenerateJob(job.context, 40, frozenset()) for job in jobs[:12]]  # they preempt each other
    assert_greedy(model, replies, engine.generate(replies))
    assert_close(engine.score(jobs), plain_scores(model, jobs))


@pytest.mark.vllm
@pytest.mark.parametrize("cause", ["sliding window", "no copy"])
def test_whole_blocks_are_shared_where_parts_would_be_wrong(start, monkeypatch, cause):
    if cause == "no copy":
        monkeypatch.setattr("vllm.v1.worker.gpu_model_runner.copy_kv_cache_blocks_inplace", lambda *_: None)
    engine, model = start("mistral", {"sliding_window": 12 if cause == "sliding window" else None})
    assert engine.info.method == "prefix cache"
    jobs = random_jobs()
    assert_close(engine.score(jobs), plain_scores(model, jobs))
