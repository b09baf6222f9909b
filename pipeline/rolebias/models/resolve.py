"""Settles everything about a model that can change its answers."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from rolebias._util.hashing import digest
from rolebias.engines.kinds import EngineKind, engine_kind
from rolebias.errors import ModelError
from rolebias.models.adapters import base_of, changes_output_layer, check_adapter, is_adapter
from rolebias.models.files import TOOL_TEMPLATE, ModelFiles, locate, read_json
from rolebias.models.hardware import Hardware, choose_dtype, choose_engine
from rolebias.models.model_class import infer_class
from rolebias.models.prompts.channels import Channel, absent, reasons_for_lack
from rolebias.models.prompts.keys import layout_key
from rolebias.models.prompts.traits import Traits, traits_of
from rolebias.models.remote_code import check_code
from rolebias.models.steps import stage_of
from rolebias.models.template_source import choose_templates, own_templates
from rolebias_schemas.sweep import Model, ModelClass

_AFTER_FAMILY = re.compile(r"(?i)[-_](?:(?:\d+x)?[\d.]+[mbt]|base|pt|instruct|chat|it)(?![a-z0-9])")
_SERVED = Channel(
    "the server's form", "", "its server applies the chat template, so no turn can be set in place"
)
_SERVED_CHANNELS = dict.fromkeys(("system", "developer", "user", "assistant", "tool"), _SERVED) | {
    "developer": absent("its server may render a developer message as one from the system")
}


@dataclass(frozen=True)
class ResolvedModel:
    """Plain data, which workers on other nodes turn into the same tokenizer and engine."""

    settings: Model
    files: ModelFiles
    model_class: ModelClass
    template: str
    template_source: str
    traits: Traits | None
    """None where a server applies the template."""
    stop_tokens: frozenset[int]
    max_length: int | None
    engine: str
    dtype: str
    quantization: str | None
    device: str
    args: Any
    """The `engine_args`, as the engine's kind has read them."""
    adapter: ModelFiles | None = None
    """A LoRA adapter. `files` are then its base's."""
    adapter_rank: int = 0
    adapts_output: bool = False
    tensor_parallel: int = 1
    """Placement chooses it, unless the settings do."""
    vocabulary: int | None = None
    """How many tokens have an embedding."""
    tool_template: str | None = None
    """For conversations with tools, where the model has a second template for them."""
    revision_pins_tool_template: bool = True

    @property
    def kind(self) -> EngineKind:
        return engine_kind(self.engine)

    @property
    def label(self) -> str:
        return label_of(self.settings)

    @property
    def name(self) -> str:
        return (self.adapter or self.files).name

    @property
    def revision(self) -> str:
        return (self.adapter or self.files).revision

    @property
    def base(self) -> str | None:
        """The name of the model that an adapter changes."""
        return self.files.name if self.adapter else None

    @property
    def family(self) -> str:
        """By default, `Llama-3.1` of `meta-llama/Llama-3.1-8B-Instruct`."""
        # One run's checkpoints are no independent models.
        run = stage_of(self.settings) if self.files.local and not self.adapter else None
        name = Path((run and run.step is not None and run.training_run) or self.files.name).name
        return self.settings.family or _AFTER_FAMILY.split(name)[0] or name

    @property
    def template_hash(self) -> str | None:
        return digest(self.template).hex() if self.kind.takes_tokens else None

    @property
    def channels(self) -> dict[str, Channel]:
        if not self.traits:
            return _SERVED_CHANNELS
        if self.settings.fold_system:
            return self.traits.channels | {
                "system": absent("`fold_system` folds a system message into the user's turn")
            }
        return self.traits.channels

    @cached_property
    def lacks(self) -> Mapping[str, str]:
        """The channels that a real conversation cannot use, each with the reason."""
        return reasons_for_lack(self.channels)

    @cached_property
    def lacks_in_place(self) -> Mapping[str, str]:
        return reasons_for_lack(self.channels, in_place=True)

    @property
    def follows_patterns(self) -> bool:
        return self.kind.follows_patterns(self.settings, self.args)

    @property
    def engine_key(self) -> str:
        """One loaded engine can serve all the models that agree in this."""
        settings = self.settings
        if not self.kind.loads_weights:
            return digest(self.fingerprint, settings.engine_args).hex()
        loading = {"engine_args", "max_length", "quantization", "tensor_parallel", "trust_remote_code"}
        return digest(
            self.files.revision, self.engine, self.dtype, self.device, settings.model_dump(include=loading)
        ).hex()

    @property
    def fingerprint(self) -> str:
        """The model's half of a response's key. The revision covers weights and tokenizer."""
        settings, args = self.settings, self.kind.identity(self.args)
        thinking = settings.thinking and settings.thinking_tokens
        if not self.kind.loads_weights:
            return digest(self.engine, settings.name, settings.revision, thinking, args).hex()
        assert self.traits
        return digest(
            self.files.revision,
            self.template,
            settings.template_date.isoformat(),
            settings.fold_system,
            layout_key(self.template, self.traits, settings.thinking),
            thinking,
            self.engine,
            self.dtype,
            self.quantization,
            args,
            # Only where they apply, as stored responses depend on the other models' fingerprints.
            *([self.adapter.revision, settings.adapter_scale or 0.0] if self.adapter else []),
            *(self.kind.output_adapter_marks if self.adapts_output else []),
            *(["own code"] if settings.trust_remote_code else []),
            *(["float32 logits"] if self.dtype != "float32" else []),
            *(["composed turns"] if self.traits.overruled else []),
            *([self.tool_template] if self.tool_template and not self.revision_pins_tool_template else []),
        ).hex()


def label_of(settings: Model) -> str:
    return settings.label or settings.name


def resolve(settings: Model, hardware: Hardware) -> ResolvedModel:
    if "trust_remote_code" in settings.engine_args:
        raise ModelError("`trust_remote_code` is a setting of the model. Move it out of `engine_args`.")
    if not engine_kind(settings.engine).loads_weights:
        return _resolve_served(settings)
    if settings.device == "cpu":
        hardware = hardware._replace(gpus=0)
    files, adapter = _locate(settings)
    folder = files.metadata()
    if not (config := read_json(folder / "config.json")):
        raise ModelError(f"{files.name} has no config.json, so it is not a transformers model.")
    if config.get("is_encoder_decoder"):
        raise ModelError(f"{files.name} is an encoder-decoder model. Use a causal language model.")
    check_code(files, settings.trust_remote_code)
    config |= config.get("text_config") or {}

    own = own_templates(folder)
    if adapter and not settings.chat_template and (trained_with := own_templates(adapter.metadata())):
        (template, tool_template), source = trained_with, adapter.name
    else:
        (template, tool_template), source = choose_templates(settings, files, own)
    reasons = settings.class_ == "reasoning"
    traits = traits_of(
        template, settings.thinking, settings.template_date, said_to_reason=reasons, for_tools=tool_template
    )
    model_class = settings.class_ or infer_class(folder, traits.layout, has_template=own is not None)
    if settings.thinking and not traits.layout.thinking:
        raise ModelError("`thinking` is set, but the chat template has no think block or thought channel.")

    engine = choose_engine(settings, hardware, config)
    kind = engine_kind(engine)
    stops = _listed(read_json(folder / "generation_config.json").get("eos_token_id"))
    lengths = (settings.max_length, config.get("max_position_embeddings") or config.get("n_positions"))
    return ResolvedModel(
        settings=settings,
        files=files,
        model_class=model_class,
        template=template,
        template_source=source,
        traits=traits,
        stop_tokens=frozenset(stops or _listed(config.get("eos_token_id"))),
        max_length=min(filter(None, lengths), default=None),
        engine=engine,
        dtype=choose_dtype(kind, settings, config, hardware),
        quantization=settings.quantization or (config.get("quantization_config") or {}).get("quant_method"),
        device="cuda" if hardware.gpus else "cpu",
        args=kind.read_args(settings),
        adapter=adapter,
        adapter_rank=check_adapter(adapter, files, template, kind) if adapter else 0,
        adapts_output=adapter is not None and changes_output_layer(adapter),
        tensor_parallel=settings.tensor_parallel or 1,
        vocabulary=config.get("vocab_size"),
        tool_template=tool_template,
        revision_pins_tool_template=source == files.name
        and not (files.local and (folder / TOOL_TEMPLATE).exists()),
    )


def _locate(settings: Model) -> tuple[ModelFiles, ModelFiles | None]:
    """The model's files and None, or an adapter's base and the adapter."""
    named = locate(settings.name, settings.revision, settings.trust_remote_code)
    if is_adapter(named):
        return base_of(named, settings.trust_remote_code), named
    if settings.adapter_scale != 1:
        raise ModelError(f"`adapter_scale` is set, but {named.name} is not a LoRA adapter.")
    return named, None


def _resolve_served(settings: Model) -> ResolvedModel:
    """Contacts nothing, so that stored work needs neither the server nor its key."""
    if settings.adapter_scale != 1:
        raise ModelError("`adapter_scale` needs a local engine. An endpoint cannot scale an adapter.")
    return ResolvedModel(
        settings=settings,
        files=ModelFiles(settings.name, settings.revision or "", local=False),
        model_class=settings.class_ or "unknown",
        template="",
        template_source="the server's",
        traits=None,
        stop_tokens=frozenset(),
        max_length=None,
        engine=settings.engine,
        dtype="unknown",
        quantization=None,
        device="remote",
        args=engine_kind(settings.engine).read_args(settings),
    )


def _listed(ids: int | list[int] | None) -> list[int]:
    return [ids] if isinstance(ids, int) else ids or []
