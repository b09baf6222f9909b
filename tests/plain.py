"""The engines' yardstick: plain passes of transformers and PEFT, one prompt at a time."""

import random

import pytest
import torch
import transformers

from rolebias.engines import ScoreJob


def plain_model(folder, **options):
    return transformers.AutoModelForCausalLM.from_pretrained(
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
    def one(context, candidate):
        logits = model(torch.tensor([context + candidate[:-1]])).logits[0, len(context) - 1 :]
        return sum(logits.log_softmax(-1)[range(len(candidate)), candidate].tolist())

    return [[one(job.context, candidate) for candidate in job.candidates] for job in jobs]


@torch.inference_mode()
def plain_reply(model, job):
    tokens = []
    while len(tokens) < job.max_tokens:
        token = int(model(torch.tensor([job.context + tokens])).logits[0, -1].argmax())
        if token in job.stop:
            return tokens, token
        tokens.append(token)
    return tokens, None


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
