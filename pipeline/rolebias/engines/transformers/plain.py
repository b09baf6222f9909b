"""One prompt at a time, with the model's own attention: the tree's yardstick and its fallback."""

from typing import Any

import torch
from torch import Tensor
from transformers import GenerationConfig

from rolebias.engines import Completion, GenerateJob, ScoreJob
from rolebias.engines.transformers.replies import GrowingReplies


def score_plainly(model: Any, job: ScoreJob) -> tuple[list[float], int]:
    """Each candidate's log-probability, and how many tokens the model computed."""
    passes: dict[tuple[int, ...], Tensor] = {}
    scores = []
    for candidate in job.candidates:
        stem = tuple(candidate[:-1])
        if stem not in passes:
            ids = torch.tensor([[*job.context, *stem]], device=model.device)
            logits = model(input_ids=ids, use_cache=False, logits_to_keep=len(candidate)).logits
            passes[stem] = logits[0, -len(candidate) :].float().log_softmax(-1)
        scores.append(sum(passes[stem][range(len(candidate)), candidate].tolist()))
    return scores, sum(len(job.context) + len(stem) for stem in passes)


def generate_plainly(model: Any, job: GenerateJob) -> tuple[Completion | None, int]:
    """`generate` keeps whatever cache this model needs; the tokens are still chosen by our sampler."""
    replies = GrowingReplies([job], model.device)

    def choose(_: Tensor, logits: Tensor) -> Tensor:
        if replies.unfinished:
            replies.advance(logits)
        forced = torch.full_like(logits, -torch.inf)
        forced[0, replies.latest() if replies.unfinished else 0] = 0
        return forced

    def finished(ids: Tensor, *_: object, **__: object) -> Tensor:
        return torch.tensor([not replies.unfinished], device=ids.device)

    ids = torch.tensor([job.context], device=model.device)
    output = model.generate(
        input_ids=ids,
        attention_mask=torch.ones_like(ids),
        generation_config=GenerationConfig(max_new_tokens=job.max_tokens, do_sample=False),
        logits_processor=[choose],
        stopping_criteria=[finished],
    )
    return replies.completions()[0], output.shape[1] - 1
