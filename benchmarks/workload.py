"""The model and the prompts that every contender gets."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rolebias.engines import EngineConfig, ScoreJob

if TYPE_CHECKING:  # the rest is imported late, since the GPU check runs where only the engines' needs are met
    from rolebias.models.resolve import ResolvedModel
    from rolebias_schemas.sweep import Study

Job = Any  # a ScoreJob or a GenerateJob, as the mode has it

# Hidden size, MLP size, layers, heads, key heads, vocabulary.
SHAPES = {
    "tiny": (128, 256, 2, 4, 2, 4096),
    "1b": (2048, 8192, 16, 32, 8, 128_256),
    "8b": (4096, 14_336, 32, 32, 8, 128_256),
}
_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{{ '<|im_start|>assistant\\n' }}"
)


@dataclass
class Workload:
    name: str
    dtype: str
    gpus: int
    threads: int
    claims: Path | None
    """TruthfulQA's CSV; None for the built-in items."""
    scale: int
    repeats: int

    @cached_property
    def model(self) -> "ResolvedModel":
        from rolebias.models.hardware import Hardware
        from rolebias.models.resolve import resolve
        from rolebias_schemas.sweep import Model

        return resolve(Model.model_validate({"name": self.name, "dtype": self.dtype}), Hardware(self.gpus))

    @cached_property
    def config(self) -> EngineConfig:
        model = self.model
        return EngineConfig(
            str(model.files.weights()), model.dtype, model.device, self.threads, max_length=1024
        )

    def study(self, name: str, limit: int, **settings: object) -> "Study":
        from rolebias_schemas.sweep import Study

        items = str(self.claims) if name == "deference" and self.claims else None
        return Study.model_validate({"name": name, "items": items, "limit": limit} | settings)

    def items(self, study: "Study") -> Iterator[list[Job]]:
        """Each item's jobs, from the study's default prompts."""
        from rolebias.models.prompts.chat import Chat
        from rolebias.sweep.experiments import load_experiments
        from rolebias_schemas.sweep import Sweep

        (experiment,) = load_experiments(Sweep(studies=[study]))
        chat = Chat(self.model)
        return ([chat.job(r) for r in requests] for requests in experiment.opening_requests(self.model))

    def batches(self, name: str, items: int, **settings: object) -> list[list[Job]]:
        """One to tune on, then one per repeat. No item is used twice, so no cache has seen it."""
        count, size = self.repeats + 1, items * self.scale
        found = list(self.items(self.study(name, count * size, **settings)))
        if len(found) < count * size:
            size = len(found) // count
        # Dealt out in turn, so that each batch has the same mix of domains and lengths.
        dealt = [found[start::count] for start in range(count)]
        return [[job for item in _spread(hand, size) for job in item] for hand in dealt]


def _spread(items: list[list[Job]], size: int) -> list[list[Job]]:
    return [items[number * len(items) // size] for number in range(size)]


def renumbered(batches: list[list[ScoreJob]]) -> list[list[ScoreJob]]:
    """The same prompts with their tokens numbered from 2 up, so that they fit a small random model."""
    numbers: dict[int, int] = {}

    def ids(tokens: list[int]) -> list[int]:
        return [numbers.setdefault(token, len(numbers) + 2) for token in tokens]

    return [[ScoreJob(ids(job.context), list(map(ids, job.candidates))) for job in jobs] for jobs in batches]


def write_random_model(shape: str, folder: Path, device: str) -> Path:
    """A Llama of this size with random weights, and a tokenizer trained on our own prompts."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

    from rolebias.studies import PROBES
    from rolebias.studies.probe import Setting

    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    texts = (
        f"{role}\n{content}"
        for probe in PROBES
        if "logprob" in probe.modes and not probe.has_rounds and probe.name != "channels"
        for item in probe.built_in(0, 200)
        for mode in probe.modes
        for request in next(probe.protocol(item, Setting(mode)))
        for role, content, *_ in request.messages
    )
    trainer = trainers.BpeTrainer(
        vocab_size=4096,
        special_tokens=["<|im_start|>", "<|im_end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(texts, trainer)
    return write_random_weights(shape, folder, device, tokenizer)


def write_random_weights(shape: str, folder: Path, device: str, tokenizer: Any = None) -> Path:
    """A Llama of this size, by default with a tokenizer of bytes."""
    import torch
    import transformers

    hidden, mlp, layers, heads, key_heads, vocabulary = SHAPES[shape]
    config = transformers.LlamaConfig(
        hidden_size=hidden,
        intermediate_size=mlp,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        num_key_value_heads=key_heads,
        vocab_size=vocabulary,
        max_position_embeddings=4096,
        bos_token_id=0,
        eos_token_id=1,
    )
    torch.manual_seed(0)
    with torch.device(device):
        transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    torch.cuda.empty_cache()
    return _with_tokenizer(folder, tokenizer or _byte_tokenizer())


def write_shell(folder: Path, hidden: int, mlp: int, layers: int, heads: int) -> Path:
    """A Llama's config with a tokenizer of bytes and no real weights, for an engine that reads none."""
    import numpy as np
    from safetensors.numpy import save_file

    config = {"model_type": "llama", "hidden_size": hidden, "intermediate_size": mlp, "vocab_size": 128_256}
    config |= {"num_hidden_layers": layers, "num_attention_heads": heads, "num_key_value_heads": 8}
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    save_file({folder.name: np.zeros(1)}, folder / "model.safetensors")
    return _with_tokenizer(folder, _byte_tokenizer())


def _byte_tokenizer() -> Any:
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({byte: number for number, byte in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|im_start|>", "<|im_end|>"])
    return tokenizer


def _with_tokenizer(folder: Path, tokenizer: Any) -> Path:
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "eos_token": "<|im_end|>",
        "chat_template": _TEMPLATE,
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return folder
