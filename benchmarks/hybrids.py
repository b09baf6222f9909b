"""Models with recurrent layers through the prefix tree, against one prompt at a time."""

import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmarks.contenders import Timed
from benchmarks.engines import Figure, _speed_up, check_agreement
from benchmarks.workload import Workload, renumbered
from rolebias.engines import load_engine

# The widths of Qwen3.5-0.8B and LFM2-350M, with one round of their layers.
HYBRID_SHAPES: dict[str, dict[str, Any]] = {
    "qwen3_5_text": {
        "layer_types": ["linear_attention"] * 3 + ["full_attention"],
        "intermediate_size": 3584,
        "num_attention_heads": 8,
        "num_key_value_heads": 2,
        "head_dim": 256,
        "linear_num_key_heads": 16,
        "linear_num_value_heads": 16,
    },
    "lfm2": {
        "layer_types": ["conv", "conv", "full_attention", "conv"],
        "intermediate_size": 6656,
        "num_attention_heads": 16,
        "num_key_value_heads": 8,
    },
}
_ITEMS = {"deference": 4, "user_assistant": 6}
_VOCABULARY = 16_384  # cut down like the layers, so that the output layer keeps its share of the work


def figures(work: Workload, folder: Path) -> Iterator[Figure]:
    import torch

    from rolebias.engines.checkpoint import load_model
    from rolebias.engines.transformers.plain import score_plainly

    studies = {study: renumbered(work.batches(study, items)) for study, items in _ITEMS.items()}
    for name in HYBRID_SHAPES:
        config = replace(work.config, folder=str(write_hybrid(name, folder / name)))
        engine = load_engine("transformers", config)
        if engine.info.slow:
            raise SystemExit(f"{name} runs {engine.info.method}.")
        model = load_model(Path(config.folder), False, dtype=config.dtype).to(config.device)

        @torch.inference_mode()
        def one_at_a_time(jobs: list[Any], model: Any = model) -> list[list[float]]:
            return [score_plainly(model, job)[0] for job in jobs]

        for study, (warm_up, *batches) in studies.items():
            scorers = engine.score, one_at_a_time
            for score in scorers:
                score(warm_up[:2])
            pairs = [(_timed(scorers[0], jobs), _timed(scorers[1], jobs)) for jobs in batches]
            gap = max(check_agreement(ours.values, plain.values, config.dtype) for ours, plain in pairs)
            yield (
                f"random {name}, {study}: against one prompt at a time",
                f"{_speed_up(pairs, sum(map(len, batches)))}; largest gap {gap:.1e} nats",
            )
        engine.close()


def write_hybrid(name: str, folder: Path) -> Path:
    import torch
    import transformers

    shape = {"hidden_size": 1024, "num_hidden_layers": 4, "vocab_size": _VOCABULARY} | HYBRID_SHAPES[name]
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(name, tie_word_embeddings=True, **shape)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    return folder


def _timed(score: Any, jobs: list[Any]) -> Timed:
    start = time.perf_counter()
    values = score(jobs)
    return Timed(time.perf_counter() - start, values, None)
