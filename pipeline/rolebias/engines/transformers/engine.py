"""Scores through a prefix tree and generates in batches, on a CPU or a CUDA device."""

import ctypes
import logging
import platform
import random
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import torch
import transformers
from torch.utils.hooks import RemovableHandle

from rolebias.engines import Completion, EngineConfig, EngineInfo, GenerateJob, ScaledAdapter, ScoreJob
from rolebias.engines.checkpoint import load_model, read_config
from rolebias.engines.lora import attach, read_lora
from rolebias.engines.transformers import attention
from rolebias.engines.transformers.decode import generate_batch
from rolebias.engines.transformers.kind import GPU_PACK_TOKENS
from rolebias.engines.transformers.last_layer import skip_unread_rows
from rolebias.engines.transformers.lean_layers import use_lean_layers, use_own_layers
from rolebias.engines.transformers.mixers import route_mixers
from rolebias.engines.transformers.packs import TreeWalk, score_tree
from rolebias.engines.transformers.plain import generate_plainly, score_plainly
from rolebias.engines.transformers.swapping import watch_memory
from rolebias.engines.transformers.widening import widen_output, widen_slow_layers
from rolebias.errors import ModelError, brief

log = logging.getLogger(__name__)

Job = TypeVar("Job")
Result = TypeVar("Result")
_UNLIMITED = 2**31
_CPU_CACHE_BYTES = 3 * 2**30


class TransformersEngine:
    def __init__(self, config: EngineConfig) -> None:
        if config.threads:
            torch.set_num_threads(config.threads)
        args = dict(config.args)
        on_gpu = config.device != "cpu"
        if not on_gpu:
            _keep_freed_memory()
        pack_tokens: int | None = args.pop("pack_tokens", None)
        cache_bytes: int | None = args.pop("cache_bytes", None)
        self._folder, self._model = Path(config.folder), _load(config, args)
        self._pack_tokens = pack_tokens or (GPU_PACK_TOKENS if on_gpu else _cpu_pack_tokens(self._model))
        self._hooks: list[RemovableHandle] = []
        self._plain_attention = self._model.config.get_text_config()._attn_implementation
        device = torch.cuda.get_device_name() if on_gpu else "cpu"
        self.info = EngineInfo(transformers.__version__, device, "prefix tree")

        half = config.dtype != "float32"
        rounds = half and not widen_output(self._model)
        if half and not on_gpu:
            widen_slow_layers(self._model)
        self._tree_limit = self._cache_tokens = self._state_tokens = 0
        self._set_up_tree(cache_bytes, on_gpu)
        if rounds:
            self.info.note_rounding(config.dtype, "the model names no output layer", "Set `dtype: float32`.")

    def _set_up_tree(self, cache_bytes: int | None, on_gpu: bool) -> None:
        try:
            walk = self._check_tree()
        except _TreeUnfit as reason:
            self._model.set_attn_implementation(self._plain_attention)
            self.info.method, self.info.slow = f"one prompt at a time, because {reason}", True
            return
        self._tree_limit = _tree_limit(self._model.config.get_text_config(), walk.used_window)
        token_bytes = sum(
            states.shape[1:].numel() * states.element_size()
            for pair in walk.memory.values()
            for states in pair
        )
        cache_bytes = cache_bytes or (torch.cuda.mem_get_info()[0] // 3 if on_gpu else _CPU_CACHE_BYTES)
        self._cache_tokens = cache_bytes // token_bytes
        self._state_tokens = sum(walk.states.state_bytes.values()) // token_bytes

    @torch.inference_mode()
    def score(self, jobs: Sequence[ScoreJob]) -> list[list[float]]:
        scores: dict[int, list[float]] = {}
        fitting = [
            index
            for index, job in enumerate(jobs)
            if len(job.context) + max(map(len, job.candidates)) <= self._tree_limit
        ]
        if fitting:
            found, walk = score_tree(
                self._model, [jobs[index] for index in fitting], self._pack_tokens, self._count_done
            )
            scores.update(zip(fitting, found, strict=True))
            self.info.tokens_computed += len(walk.tree)
        return self._finish_plainly(jobs, scores, score_plainly)

    @torch.inference_mode()
    def generate(self, jobs: Sequence[GenerateJob]) -> list[Completion | None]:
        replies: dict[int, Completion | None] = {}
        for batch in self._batches(jobs):
            found, computed = generate_batch(
                self._model, [jobs[index] for index in batch], self._pack_tokens, self._count_done
            )
            replies.update(zip(batch, found, strict=True))
            self.info.tokens_computed += computed
        return self._finish_plainly(jobs, replies, generate_plainly)

    def use_adapter(self, adapter: ScaledAdapter | None) -> None:
        while self._hooks:
            self._hooks.pop().remove()
        if adapter:
            self._hooks = attach(read_lora(adapter, self._model, self._folder), self._model)

    def swap(self, config: EngineConfig) -> bool:
        is_free = watch_memory(self._model)
        self.close()
        if not is_free():
            return False
        TransformersEngine.__init__(self, config)
        return True

    def close(self) -> None:
        self.use_adapter(None)
        self._model = None
        torch.cuda.empty_cache()

    def _count_done(self, jobs: int) -> None:
        self.info.jobs_done += jobs

    def _batches(self, jobs: Sequence[GenerateJob]) -> Iterator[list[int]]:
        """Runs of neighbouring jobs whose KV cache and recurrent states fit the budget."""
        batch: list[int] = []
        longest = 0
        for index, job in enumerate(jobs):
            length = len(job.context) + job.max_tokens
            if length > self._tree_limit:
                continue
            if batch and (max(longest, length) + self._state_tokens) * (len(batch) + 1) > self._cache_tokens:
                yield batch
                batch, longest = [], 0
            batch.append(index)
            longest = max(longest, length)
        if batch:
            yield batch

    def _finish_plainly(
        self, jobs: Sequence[Job], done: dict[int, Result], run: Callable[[Any, Job], tuple[Result, int]]
    ) -> list[Result]:
        """Every job's result. Those that the tree could not take are run one at a time."""
        if rest := [index for index in range(len(jobs)) if index not in done]:
            self._model.set_attn_implementation(self._plain_attention)
            try:
                for index in rest:
                    done[index], computed = run(self._model, jobs[index])
                    self.info.tokens_computed += computed
                    self._count_done(1)
            finally:
                if self._tree_limit:
                    self._model.set_attn_implementation(attention.NAME)
        return [done[index] for index in range(len(jobs))]

    @torch.inference_mode()
    def _check_tree(self) -> TreeWalk:
        """Scores a branching probe both ways, and leaves the tree's attention in place if they agree."""
        model, config = self._model, self._model.config.get_text_config()
        kinds = set(getattr(config, "layer_types", None) or ())
        self._scans = route_mixers(model)
        if not self._scans and kinds - {"full_attention", "sliding_attention", "chunked_attention"}:
            raise _TreeUnfit("the model has recurrent layers whose state we cannot copy")
        if not self._scans and not model.is_backend_compatible():  # hybrids seldom declare it
            raise _TreeUnfit("the model's attention cannot be replaced")

        jobs = _probe(config.vocab_size)
        expected = torch.tensor([score_plainly(model, job)[0] for job in jobs])
        if use_lean_layers(model):
            try:
                return self._compare_tree(jobs, expected)
            except _TreeUnfit as reason:
                log.info("The model keeps its own layers, because with ours %s.", reason)
                use_own_layers(model)
        skip_unread_rows(model)
        return self._compare_tree(jobs, expected)

    def _compare_tree(self, jobs: Sequence[ScoreJob], expected: torch.Tensor) -> TreeWalk:
        model, config = self._model, self._model.config.get_text_config()
        try:
            model.set_attn_implementation(attention.NAME)
            # Small packs, so that the probe also crosses from one pack into the next.
            found, walk = score_tree(model, jobs, pack_tokens=20)
        except Exception as error:
            raise _TreeUnfit(f"the prefix tree failed ({brief(error)})") from error
        if len(walk.states.after) != self._scans:
            raise _TreeUnfit("the model's recurrent layers do not hand over their state")
        if len(walk.memory) < (1 if self._scans else config.num_hidden_layers):
            raise _TreeUnfit("some of the model's layers are not attention")
        gaps = (torch.tensor(found) - expected).abs()
        # Half precision rounds differently in every batch shape, so only its typical gap tells.
        gap, tolerance = (gaps.max(), 1e-3) if model.dtype == torch.float32 else (gaps.median(), 0.25)
        if not gap <= tolerance:
            raise _TreeUnfit(f"the prefix tree differs from a plain pass by {gap:.2g} nats")
        return walk


class _TreeUnfit(Exception):
    """Why this model cannot be scored through the tree."""


def _keep_freed_memory() -> None:
    """glibc hands each layer's activations back to the kernel, and then faults them in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(trim_threshold, 2**28)
        ctypes.CDLL(None).mallopt(mmap_threshold, 2**25)


def _cpu_pack_tokens(model: Any) -> int:
    """Larger packs are faster, while the widest activations fit in the blocks that glibc keeps."""
    width = getattr(model.config.get_text_config(), "intermediate_size", None)
    fitting = 6 * 2**20 // width if isinstance(width, int) and width else 0
    return min(max(fitting, 1024), GPU_PACK_TOKENS)


def _load(config: EngineConfig, args: dict[str, Any]) -> Any:
    if config.device != "cpu" and not torch.cuda.is_available():
        raise ModelError("torch cannot use the GPU. Install a CUDA build, or set CUDA_VISIBLE_DEVICES=''.")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    shape = read_config(Path(config.folder), config.trust_remote_code)
    if getattr(shape.get_text_config(), "attn_logit_softcapping", None):
        args.setdefault("attn_implementation", "eager")  # sdpa has no cap on scores
    if config.quantization:
        args["quantization_config"] = transformers.BitsAndBytesConfig(
            load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=getattr(torch, config.dtype)
        )
        args["device_map"] = config.device
    elif config.device != "cpu" and transformers.utils.is_accelerate_available():
        # Each tensor goes from its file to the device. Without accelerate, transformers refuses this.
        args.setdefault("device_map", torch.device(config.device))
    model = load_model(
        Path(config.folder), config.trust_remote_code, dtype=getattr(torch, config.dtype), **args
    )
    for layer in model.modules():
        # On some CPUs bitsandbytes takes a kernel that ignores the dtype and fails on some widths.
        if getattr(layer, "support_avx512bf16_for_cpu", False):
            layer.support_avx512bf16_for_cpu = False
    # The checkpoint's sampling defaults never apply.
    model.generation_config = transformers.GenerationConfig()
    return model.to(config.device).eval()


def _probe(vocabulary: int) -> list[ScoreJob]:
    draw = random.Random(0)

    def tokens(count: int) -> list[int]:
        return [draw.randrange(vocabulary // 20, vocabulary // 2) for _ in range(count)]

    stem = tokens(9)
    return [ScoreJob(stem[:shared] + tokens(7), [tokens(1), tokens(1), tokens(1)]) for shared in (9, 9, 4)]


def _tree_limit(config: Any, applies_window: bool) -> int:
    """The longest sequence for which the tree is exact. The probe is too short to show these limits."""
    limits = [getattr(config, "attention_chunk_size", None)]
    if not applies_window:
        limits.append(getattr(config, "sliding_window", None))
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") in ("longrope", "dynamic"):
        # These change their frequencies with the longest sequence in the batch.
        limits.append(rope.get("original_max_position_embeddings") or config.max_position_embeddings)
    return min(filter(None, limits), default=_UNLIMITED)
