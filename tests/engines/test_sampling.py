"""Sampled replies: their distribution, their independence of the batch, and their cost in waits."""

import math
import random

import pytest
import torch
from scipy.stats import chi2_contingency, chisquare
from torch.profiler import ProfilerActivity, profile

import tiny
from plain import plain_model, random_jobs
from rolebias.engines import EngineConfig, GenerateJob, load_engine
from rolebias.engines.transformers import attention
from rolebias.engines.transformers.decode import generate_batch
from rolebias.engines.transformers.plain import generate_plainly
from rolebias.engines.transformers.replies import GrowingReplies
from rolebias.engines.transformers.sampling import NOT_FINITE, TokenSampler

DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")),
]
DRAWS = 20_000
SPREAD = torch.randn(75, generator=torch.Generator().manual_seed(0))  # not a whole number of blocks
LOGITS = {"spread": SPREAD, "ties": SPREAD.round(), "banned": SPREAD.where(SPREAD.abs() < 1, -math.inf)}


def nucleus(logits, temperature, top_p):
    """By definition: the likeliest tokens, up to the one with which they reach `top_p`."""
    chances, tokens = (logits.double() / temperature).softmax(-1).sort(descending=True, stable=True)
    kept = torch.zeros_like(chances).index_copy(0, tokens, chances * (chances.cumsum(0) - chances < top_p))
    return kept / kept.sum()


def assert_drawn_from(tokens, chances):
    counts = tokens.cpu().bincount(minlength=len(chances))
    expected = chances * len(tokens)
    assert not counts[expected == 0].any()
    assert counts[expected > 15].all()
    assert chisquare(counts[expected > 0], expected[expected > 0]).pvalue > 1e-3


def draw(logits, jobs, position=0):
    rows = torch.arange(len(jobs), device=logits.device)
    return TokenSampler(jobs, logits.device).choose(logits.expand(len(jobs), -1), rows, position)


def seeded(count, temperature, top_p, context=(5,), max_tokens=1):
    return [GenerateJob([*context], max_tokens, frozenset(), temperature, top_p, n) for n in range(count)]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("shape", LOGITS)
@pytest.mark.parametrize(("temperature", "top_p"), [(1, 1), (0.7, 0.9), (2.5, 0.3)])
def test_tokens_follow_the_temperature_and_top_p(shape, temperature, top_p, device):
    tokens = draw(LOGITS[shape].to(device), seeded(DRAWS, temperature, top_p))
    assert_drawn_from(tokens, nucleus(LOGITS[shape], temperature, top_p))


@pytest.mark.parametrize(("temperature", "top_p"), [(1e-60, 1), (1, 1e-60), (1, 0), (0, 0.5)])
def test_the_narrowest_settings_give_the_likeliest_token(temperature, top_p):
    assert set(draw(SPREAD, seeded(50, temperature, top_p)).tolist()) == {int(SPREAD.argmax())}


def test_draws_are_independent_between_positions_and_between_neighbouring_seeds():
    first, second = (draw(torch.zeros(9), seeded(DRAWS, 1, 0.6), position) for position in (0, 1))
    for a, b in ((first, second), (first[1:], first[:-1]), (first[1:], second[:-1])):
        assert chi2_contingency((6 * a + b).bincount().view(6, 6)).pvalue > 1e-3


@pytest.mark.parametrize("temperature", [0, 1])
def test_numbers_that_are_not_finite_spoil_only_their_own_row(temperature):
    logits, jobs = SPREAD.repeat(4, 1), seeded(4, temperature, 0.5)
    logits[0, 3], logits[1, 3], logits[2] = math.nan, math.inf, -math.inf
    assert draw(logits, jobs).tolist() == [NOT_FINITE] * 3 + draw(SPREAD, jobs[3:]).tolist()
    replies = GrowingReplies(jobs, logits.device)
    replies.advance(logits)
    assert [reply is None for reply in replies.completions()] == [True, True, True, False]


def test_an_engine_samples_from_its_models_distribution(tmp_path):
    folder, context = tiny.write_model(tmp_path), [5, 6, 7]
    replies = load_engine("transformers", EngineConfig(str(folder))).generate(seeded(3000, 0.9, 0.8, context))
    logits = plain_model(folder)(torch.tensor([context])).logits[0, -1].detach()
    assert_drawn_from(torch.tensor([reply.tokens[0] for reply in replies]), nucleus(logits, 0.9, 0.8))


@pytest.mark.parametrize("device", DEVICES)
def test_a_reply_is_the_same_alone_in_any_batch_and_without_the_tree(tmp_path, device):
    pick = random.Random(0).choice
    jobs = [
        GenerateJob(
            job.context,
            pick([1, 5, 12]),
            frozenset(range(0, 384, pick([7, 50, 400]))),
            pick([0, 0.6, 1.5]),
            pick([1, 0.9, 0.3]),
            seed=pick([1, -1, 2**70]) * n,
        )
        for n, job in enumerate(random_jobs(20))
    ]
    folder = tiny.write_model(tmp_path)
    engine = load_engine("transformers", EngineConfig(str(folder), device=device))
    together = engine.generate(jobs)
    assert {reply.stop is None for reply in together} == {True, False}
    assert engine.generate(jobs[::-1]) == together[::-1]
    assert [engine.generate([job])[0] for job in jobs] == together
    model = plain_model(folder).to(device)
    model.generation_config.eos_token_id = None
    assert [generate_plainly(model, job)[0] for job in jobs] == together


@pytest.mark.parametrize(("top_p", "most"), [(1, 1), (0.95, 5)])
def test_a_step_reads_few_results_back_however_large_the_batch(top_p, most):
    jobs = seeded(500, 1, top_p, max_tokens=2)
    replies = GrowingReplies(jobs, SPREAD.device)
    with profile(activities=[ProfilerActivity.CPU]) as recorded:
        replies.advance(SPREAD.repeat(len(jobs), 1))
    names = [event.name for event in recorded.events()]
    assert 1 <= names.count("aten::nonzero") + names.count("aten::item") <= most


def test_replies_are_counted_as_they_end(tmp_path):
    model, counts = plain_model(tiny.write_model(tmp_path)), []
    model.set_attn_implementation(attention.NAME)
    with torch.inference_mode():
        generate_batch(model, [GenerateJob([5], n, frozenset()) for n in (3, 1, 6, 3)], 64, counts.append)
    assert counts == [1, 2, 1]
