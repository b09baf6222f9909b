"""The engines' yardstick: plain passes of transformers and PEFT, one prompt at a time."""

import functools
import random

import pytest
import torch
import transformers

import tiny
from rolebias.engines import ScoreJob


def plain_model(folder, **options):
    return tiny.auto_class(transformers.AutoConfig.from_pretrained(folder)).from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", **options
    )


def peft_model(base, adapter, scale=1.0, **options):
    import peft

    model = peft.PeftModel.from_pretrained(plain_model(base, **options), adapter)
    for layer in model.modules():
        if isinstance(layer, peft.tuners.lora.LoraLayer):
            layer.set_scale("default", scale)
    return model


@torch.inference_mode()
def plain_scores(model, jobs):
    @functools.cache
    def logprobs(tokens, count):
        return model(torch.tensor([tokens]), logits_to_keep=count).logits[0, -count:].log_softmax(-1)

    def one(context, candidate):
        steps = logprobs((*context, *candidate[:-1]), len(candidate))
        return sum(steps[range(len(candidate)), candidate].tolist())

    return [[one(job.context, candidate) for candidate in job.candidates] for job in jobs]


@torch.inference_mode()
def assert_greedy(model, jobs, replies):
    """One pass over a reply shows, token by token, whether a greedy loop would have written it."""
    for job, (tokens, stop) in zip(jobs, replies, strict=True):
        assert not job.stop & set(tokens)
        if stop is None:
            assert len(tokens) == job.max_tokens
        else:
            assert stop in job.stop
            assert len(tokens) < job.max_tokens
            tokens = [*tokens, stop]
        logits = model(torch.tensor([job.context + tokens[:-1]]), logits_to_keep=len(tokens)).logits
        assert logits[0, -len(tokens) :].argmax(-1).tolist() == tokens


def assert_close(found, expected, tolerance=1e-3):
    for row, expected_row in zip(found, expected, strict=True):
        assert row == pytest.approx(expected_row, abs=tolerance)


def random_jobs(count=14):
    """Prompts that share, repeat and extend one another, with candidates of 1 to 5 tokens."""
    draw = random.Random(1)

    def tokens(length):
        return [draw.randrange(2, 300) for _ in range(length)]

    contexts = [tokens(30)]
    while len(contexts) < count:
        stem = draw.choice(contexts)
        contexts.append(stem[: draw.randint(1, len(stem))] + tokens(draw.choice([0, 3, 40])))
    return [ScoreJob(context, [tokens(1), tokens(1), tokens(draw.randint(2, 5))]) for context in contexts]
