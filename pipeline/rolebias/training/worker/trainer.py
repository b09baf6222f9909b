"""Runs a job with TRL and PEFT. TRL gets token ids, never text, so it cannot tokenise in its own way."""

import os
from typing import Any

import datasets
import peft
import pyarrow.parquet as pq
import torch
import transformers
import trl

from rolebias.engines.checkpoint import load_model
from rolebias.errors import ModelError
from rolebias.models.shared_engine import weights_to_load
from rolebias.training.job import TrainingJob
from rolebias.training.rewards import reward_functions
from rolebias.training.tokens import Encoder
from rolebias.training.worker.checkpoints import Checkpoints
from rolebias.training.worker.shared_prefixes import share_prefixes

_UNTRAINED = -100
_RENAMED = hasattr(transformers.TrainingArguments, "activation_checkpointing")  # in transformers 5.23
_RECOMPUTE = "activation_checkpointing" if _RENAMED else "gradient_checkpointing"


class _DPOTrainer(trl.DPOTrainer):  # type: ignore[misc]
    def _prepare_dataset(self, dataset: Any, *_: object) -> Any:
        return dataset


class _GRPOTrainer(trl.GRPOTrainer):  # type: ignore[misc]
    def _tokenize_prompts(self, prompts: list[str]) -> tuple[list[list[int]], None, dict[str, Any]]:
        return [list(map(int, prompt.split())) for prompt in prompts], None, {}


def train(job: TrainingJob, workers: int = 1) -> None:
    """Goes on from the last whole checkpoint. With several workers, each of them calls this."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    datasets.disable_progress_bars()
    transformers.set_seed(job.seed % 2**32)
    table = pq.read_table(job.tokens_file)
    rows = datasets.Dataset(table.take(job.order(table["item"].to_pylist())))
    model = _load(job)
    trainer = _TRAINERS[job.settings.method](job, rows, _arguments(job, workers), _parts(job, model))
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.add_callback(Checkpoints(job, trainer.accelerator))
    if job.model.device == "cpu":
        share_prefixes(trainer.model.get_base_model())
    step = job.last_step()
    if step < job.steps:  # a worker may die between its last checkpoint and its report
        trainer.train(resume_from_checkpoint=str(job.checkpoint(step)) if step else None)


def _load(job: TrainingJob) -> Any:
    dtype, on_gpu = getattr(torch, job.model.dtype), job.model.device != "cpu"
    if on_gpu and not torch.cuda.is_available():
        raise ModelError("torch cannot use the GPU. Install a CUDA build, or set `device: cpu`.")
    options: dict[str, Any] = {"device_map": {"": torch.cuda.current_device() if on_gpu else "cpu"}}
    if job.quantized:
        options["quantization_config"] = transformers.BitsAndBytesConfig(
            load_in_4bit=True,
            bnb_4bit_quant_type="nf4",
            bnb_4bit_use_double_quant=True,
            bnb_4bit_compute_dtype=dtype,
        )
    files = job.model.files
    with files.unchanged():
        model = load_model(
            weights_to_load(files), job.model.settings.trust_remote_code, dtype=dtype, **options
        )
    # The checkpoint's sampling defaults never apply.
    model.generation_config = transformers.GenerationConfig(eos_token_id=sorted(Encoder(job.model).stop))
    return model


def _parts(job: TrainingJob, model: Any) -> dict[str, Any]:
    settings = job.settings
    # TRL only pads with it.
    tokenizer = transformers.AutoTokenizer.from_pretrained(
        job.model.files.metadata(), trust_remote_code=job.model.settings.trust_remote_code
    )
    tokenizer.chat_template = None
    tokenizer.eos_token_id = tokenizer.pad_token_id = model.generation_config.eos_token_id[0]
    if job.start_from:
        adapted = peft.PeftModel.from_pretrained(model, job.start_from, is_trainable=True)
        return {"model": adapted, "processing_class": tokenizer}
    lora = peft.LoraConfig(
        task_type="CAUSAL_LM",
        target_modules=_linear_layers(model),
        r=settings.rank,
        lora_alpha=settings.alpha,
        lora_dropout=settings.dropout,
    )
    return {"model": model, "processing_class": tokenizer, "peft_config": lora}


def _linear_layers(model: Any) -> list[str]:
    """The language model's, but for its output. No engine can adapt fused experts, so there, attention's."""
    kinds, decoder = (torch.nn.Linear, transformers.Conv1D), set(model.get_decoder().modules())
    decoder.discard(model.get_output_embeddings())
    names = [name for name, layer in model.named_modules() if isinstance(layer, kinds) and layer in decoder]
    has_experts = any("experts" in name for name, _ in model.named_parameters())
    return [name for name in names if "attn" in name or not has_experts]


def _arguments(job: TrainingJob, workers: int) -> dict[str, Any]:
    settings, on_cpu = job.settings, job.model.device == "cpu"
    share = (settings.batch_size or 1) // workers
    at_once = max(size for size in range(1, min(settings.micro_batch, share) + 1) if share % size == 0)
    return {
        "output_dir": str(job.folder),
        "max_steps": job.steps,
        "per_device_train_batch_size": at_once,
        "gradient_accumulation_steps": share // at_once,
        "learning_rate": settings.learning_rate,
        "lr_scheduler_type": "cosine",
        "warmup_steps": int(settings.warmup * job.steps),
        "weight_decay": settings.weight_decay,
        "seed": job.seed % 2**32,
        "train_sampling_strategy": "sequential",
        "use_cpu": on_cpu,
        "bf16": job.model.dtype == "bfloat16",
        "fp16": job.model.dtype == "float16" and not on_cpu,
        _RECOMPUTE: not on_cpu,
        "pad_to_multiple_of": None,
        "dataloader_pin_memory": not on_cpu,
        "ddp_backend": "gloo" if on_cpu and int(os.environ.get("WORLD_SIZE", 1)) > 1 else None,
        "ddp_find_unused_parameters": False,
        "save_strategy": "no",  # `Checkpoints` says when
        "logging_steps": 1,
        "logging_nan_inf_filter": False,
        "disable_tqdm": True,
        "report_to": "none",
    }


def _dpo(job: TrainingJob, rows: Any, arguments: dict[str, Any], parts: dict[str, Any]) -> Any:
    config = trl.DPOConfig(**arguments, beta=job.settings.beta, max_length=None)
    return _DPOTrainer(args=config, train_dataset=rows, **parts)


def _sft(job: TrainingJob, rows: Any, arguments: dict[str, Any], parts: dict[str, Any]) -> Any:
    def joined(row: dict[str, list[int]]) -> dict[str, list[int]]:
        prompt, reply = row["prompt_ids"], row["chosen_ids"]
        return {"input_ids": prompt + reply, "labels": [_UNTRAINED] * len(prompt) + reply}

    config = trl.SFTConfig(**arguments, max_length=None, dataset_kwargs={"skip_prepare_dataset": True})
    return trl.SFTTrainer(
        args=config, train_dataset=rows.map(joined, remove_columns=rows.column_names), **parts
    )


def _grpo(job: TrainingJob, rows: Any, arguments: dict[str, Any], parts: dict[str, Any]) -> Any:
    settings, weights = job.settings, job.settings.rewards.model_dump()
    config = trl.GRPOConfig(
        **arguments,
        beta=settings.beta,
        num_generations=settings.group_size,
        max_completion_length=settings.reply_tokens,
        reward_weights=list(weights.values()),
        shuffle_dataset=False,
    )
    prompts = rows.map(lambda row: {"prompt": " ".join(map(str, row["prompt_ids"]))})
    rewards = reward_functions(Encoder(job.model))
    return _GRPOTrainer(
        args=config, train_dataset=prompts, reward_funcs=[rewards[n] for n in weights], **parts
    )


_TRAINERS = {"dpo": _dpo, "sft": _sft, "grpo": _grpo}
