"""The engines on a GPU. `make gpu-check` runs these, so they need no download and no shared fixture."""

import pytest
import torch

import tiny
from plain import assert_close, assert_greedy, plain_model, plain_scores, random_jobs
from rolebias.engines import EngineConfig, GenerateJob, ScoreJob, load_engine

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")

WINDOWS = {"sliding_window": 12, "layer_types": ["sliding_attention", "full_attention"]}
MODELS = {"llama": {}, "qwen3": {}, "gemma2": WINDOWS | {"attn_logit_softcapping": 1.0}, "bloom": {}}


@pytest.mark.parametrize("model_type", MODELS)
def test_scores_and_replies_equal_a_plain_pass_on_the_cpu(tmp_path, model_type):
    folder, jobs = tiny.write_model(tmp_path, model_type, **MODELS[model_type]), random_jobs()
    engine = load_engine("transformers", EngineConfig(str(folder), device="cuda", args={"pack_tokens": 50}))
    assert engine.info.slow == (model_type == "bloom"), engine.info.method
    model = plain_model(folder)
    assert_close(engine.score(jobs), plain_scores(model, jobs))
    stop = frozenset(range(0, 384, 9))
    replies = [GenerateJob(job.context, 3 + n % 5, stop) for n, job in enumerate(jobs)]
    assert_greedy(model, replies, engine.generate(replies))


def test_half_precision_stays_close_to_float32(tmp_path):
    folder, jobs = tiny.write_model(tmp_path), [ScoreJob(job.context, [[7], [8]]) for job in random_jobs()]
    engine = load_engine("transformers", EngineConfig(str(folder), "float16", "cuda"))
    assert not engine.info.slow, engine.info.method
    assert_close(engine.score(jobs), plain_scores(plain_model(folder), jobs), 0.1)


def test_many_long_prompts_complete_with_a_large_vocabulary(tmp_path):
    folder = tiny.write_model(tmp_path, vocab_size=128_256, max_position_embeddings=8192)
    engine = load_engine("transformers", EngineConfig(str(folder), "float16", "cuda", max_length=8192))
    scores = engine.score([ScoreJob([100 + n] * 8191, [[5], [6]]) for n in range(64)])
    assert torch.tensor(scores).isfinite().all()
