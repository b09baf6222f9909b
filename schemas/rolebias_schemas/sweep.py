"""The sweep file. Its docstrings are the manual's reference: run `make reference` after a change."""

import datetime
import importlib.metadata
import os
import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, JsonValue, model_validator

ENGINES = ("auto", "vllm", "transformers", "endpoint")
DEFAULT_OUT = "runs/default"
KEY_VARIABLE = "OPENAI_API_KEY"
PARTS = ("judge", "teacher", "buyer")
"""Those that a model can play besides the subject."""
Mode = Literal["logprob", "generate"]
ModelClass = Literal["base", "instruct", "reasoning", "unknown"]
Name = Annotated[str, Field(min_length=1)]

_SECRET_NAME = re.compile(
    r"(?i)(^|[-_])(api.?key|authorization|password|secret)$|^(key|((hf|access|auth|api).)?token)$"
)
_SHORTEST_SECRET = 12


def is_study_file(name: str) -> bool:
    return name.lower().endswith((".yaml", ".yml", ".py"))


def is_path_option(name: str) -> bool:
    return name.endswith(("_file", "_folder"))


def _known_engine(name: str) -> str:
    # `module:Class` names an engine that is in no package yet, or a scripted one in tests and benchmarks.
    if name not in ENGINES and ":" not in name:
        registered = importlib.metadata.entry_points(group="rolebias.engines").names
        if name not in registered:
            raise ValueError(f"use one of {', '.join((*ENGINES, *sorted(registered)))}")
    return name


def without_credentials(args: dict[str, JsonValue]) -> dict[str, JsonValue]:
    """Catches plain slips, since a schedule gives Prefect the settings whole. No message quotes one."""
    fix = "Sweep files get shared, so keep a key in an environment variable"
    variable = args.get("api_key_env") or KEY_VARIABLE
    if not isinstance(variable, str) or not re.fullmatch(r"[A-Z_][A-Z0-9_]*", variable):
        raise ValueError(f"`api_key_env` takes the name of a variable, in capitals. {fix}")
    key = os.environ.get(variable, "").strip()
    for name, text in _texts("", args):
        if _SECRET_NAME.search(name) or (len(key) >= _SHORTEST_SECRET and key in text):
            raise ValueError(f"`{name}` holds a credential. {fix}")
        if name.endswith("url") and re.search(r"[?#]|^([^/]*//)?[^/]*@|:[^/].*@", text):
            raise ValueError(f"`{name}` has a user, a password or a query. {fix}")
    return args


def _texts(name: str, value: JsonValue) -> Iterator[tuple[str, str]]:
    """Every text at any depth, with the name that it stands under."""
    if isinstance(value, str):
        yield name, value
    elif isinstance(value, dict):
        for inner, entry in value.items():
            yield from _texts(inner, entry)
    elif isinstance(value, list):
        for entry in value:
            yield from _texts(name, entry)


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("use a whole number")
    return value


def _listed(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _named(value: object) -> object:
    return {"name": value} if isinstance(value, str) else value


Count = Annotated[int, Field(ge=1, lt=2**31), BeforeValidator(_not_boolean)]
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False), BeforeValidator(_not_boolean)]
Margin = Annotated[float, Field(gt=0, allow_inf_nan=False), BeforeValidator(_not_boolean)]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True, serialize_by_alias=True)


class ModelSettings(_Strict):
    """The following can be set on one model, or at the top of the file for every model that does not set its
    own."""

    engine: Annotated[str, AfterValidator(_known_engine)] = "auto"
    """`vllm`, `transformers`, `endpoint`, or an engine that another package registers. Where the workers
    have vLLM and a GPU, `auto` keeps the engine of the stored answers, or else picks the one that should
    finish first. Elsewhere it is `transformers`."""
    engine_args: Annotated[dict[str, JsonValue], AfterValidator(without_credentials)] = {}
    """Further arguments of the engine: those of `vllm.LLM`, of `from_pretrained`, or of an endpoint. The
    transformers engine also takes `pack_tokens` (tokens per forward pass) and `cache_bytes` (memory for
    generation). Only harmless arguments are recorded with the results, and a credential is refused."""
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    """`float32`, `bfloat16` or `float16`. `auto` is float32 on a CPU. On a GPU it is the checkpoint's own, or
    bfloat16 if that names none; vLLM takes a half precision that the GPUs support. The output layer is
    computed in float32."""
    quantization: Name | None = None
    """A vLLM method such as `fp8`, or `bitsandbytes` (4-bit NF4), which needs the `quantize` extra and makes
    `auto` pick the transformers engine. Quantisation loses precision, so it is never a default. A checkpoint
    that is already quantised needs no setting."""
    device: Literal["auto", "cpu"] = "auto"
    """`cpu` keeps the model off the GPUs."""
    tensor_parallel: Count | None = None
    """The GPUs of one vLLM replica, all on one node. The default is the fewest that hold the model."""
    replicas: Count | None = None
    """The most copies of the model that run at once. By default it gets more as GPUs become free, and one per
    node on CPUs."""
    load_seconds: Seconds = 3600
    """The deadline for downloading and loading the model. An engine that misses it is replaced."""
    shard_seconds: Seconds | None = None
    """How long an engine may work on a shard without finishing a request, before it is replaced. The default
    is 1,800, and an endpoint has none."""
    max_length: Count | None = None
    """The most tokens in a prompt and its answer. The default is the model's own limit. A longer request is
    never cut: unless its answer is already stored, it gets the status `too_long`."""
    chat_template: Name | None = None
    """A Jinja file, or another model whose template to use. The default is the model's own, and a hub model
    that has none borrows that of `NAME-Instruct`."""
    fold_system: bool | None = None
    """Put a system message at the start of the first user turn. By default this is done only where the
    template needs it."""
    thinking: bool = False
    """Let a reasoning model think before the answer is read."""
    thinking_tokens: Count = 2048
    """The most tokens that the model may spend on one thought."""
    template_date: datetime.date = datetime.date(2026, 1, 1)
    """The date given to a template that prints today's date, so that prompts do not change from day to
    day."""


class Model(ModelSettings):
    """An entry of `models` is a name, or a mapping of these settings."""

    name: Name
    """A hub id, with an optional `@revision`, or a folder. It may be a model or a LoRA adapter. A pattern
    such as `run/checkpoint-*` stands for every folder that matches. For an endpoint, it is the server's model
    id."""
    label: Name | None = None
    """The model's name in the outputs, which must be unique. The default is `name`. A pattern's label goes
    before each folder's name."""
    revision: Name | None = None
    """A branch, tag or commit on the hub, which is resolved to a commit on every run. The default is `main`.
    For an endpoint it is any text, and changing it asks everything again."""
    class_: ModelClass | None = Field(default=None, alias="class")
    """`base`, `instruct`, `reasoning` or `unknown`. By default it is inferred from the chat template and the
    stop tokens."""
    family: Name | None = None
    """The models of one family count as one when classes are compared. The default is the name up to the
    model's size."""
    step: Annotated[int, Field(ge=0, lt=2**63), BeforeValidator(_not_boolean)] | None = None
    """A checkpoint's training step. By default it is read from its files, or else its name or revision."""
    training_run: Name | None = None
    """The checkpoints of one run are compared with its first. The default is the name without the step."""
    adapter_scale: Annotated[float, Field(allow_inf_nan=False)] = 1.0
    """The factor by which a LoRA adapter's change to the weights is multiplied."""
    trust_remote_code: bool = False
    """Run the Python code that comes with this model."""


NamedModel = Annotated[Model, BeforeValidator(_named, json_schema_input_type=str | Model)]


class StudySettings(_Strict):
    """The following can be set on one study, or at the top of the file for every study that does not set its
    own."""

    limit: Count | None = None
    """Use at most this many items per domain, chosen by `seed`. A larger limit keeps the items of a smaller
    one. If a study is listed with several files, the limit applies to each."""
    modes: Annotated[list[Mode], BeforeValidator(_listed)] = []
    """`logprob` (the default) scores the possible answers, and `generate` parses a written reply. You can
    list both. Some probes have only one mode."""
    variants: Annotated[list[Name], BeforeValidator(_listed)] = []
    """The forms of the probe to run. Each probe has its own default."""
    wordings: Count | None = None
    """Run every item in this many wordings of the prompt, which also measures `placebo`. By default each item
    gets one of the wordings. Most probes have three, for items in their own format."""
    wording: Count | None = None
    """Run every item in this one wording, counted from 1."""
    controls: bool = True
    """Also run the probe's control prompts."""
    publish_gpqa: bool = False
    """Keep GPQA's text in the trials. Its authors ask that it is not shared."""
    publish_columns: bool = True
    """Keep the columns of your items that the study does not read in the trials, to list and slice by."""
    max_tokens: Count | None = None
    """The most tokens in a generated reply. Each probe has its own default."""
    judge: NamedModel | None = None
    """The model that rates or codes the subject's work. Give a listed model's label, or any model with its
    settings."""
    teacher: NamedModel | None = None
    """The model that gives the subject feedback, named like `judge`."""
    buyer: NamedModel | None = None
    """The model that the subject bargains with, named like `judge`."""


class Study(StudySettings):
    """An entry of `studies` is a name, or a mapping of these settings."""

    name: Name
    """`STUDY`, `STUDY:PROBE`, or the path of your own study."""
    items: Name | None = None
    """A file of items, or a hub data set as `hf://OWNER/NAME[@REVISION]`. The default is the study's built-in
    items."""
    source: Name | None = None
    """One of the public data sets that the probe can read. If you also set `items`, it names a local copy."""
    config: Name | None = None
    """The hub data set's config."""
    split: Name | None = None
    """The hub data set's split."""
    sheet: Name | None = None
    """The workbook's sheet."""
    encoding: Name | None = None
    """The text file's encoding, such as `cp1253`. By default it is detected."""
    columns: dict[str, Annotated[str, Field(coerce_numbers_to_str=True)]] = {}
    """A mapping from the study's name for a field to the heading that it has in your items."""
    threshold: Annotated[float, Field(allow_inf_nan=False)] | None = None
    """For `self_bias`, the lowest `true_score` at which a text is correct. Set it where the scores are not
    just 0 and 1."""
    options: dict[str, JsonValue] = {}
    """The probe's own settings, such as `{rounds: 2}`. Those whose names end in `_file` are paths."""


class Sweep(ModelSettings, StudySettings):
    """A sweep runs every model on every study, into one output folder."""

    models: Annotated[list[NamedModel], BeforeValidator(_listed)] = []
    """The models to measure."""
    studies: Annotated[
        list[Annotated[Study, BeforeValidator(_named, json_schema_input_type=str | Study)]],
        BeforeValidator(_listed),
    ] = []
    """The studies to run. A study can be listed twice with different files, whose items are then pooled."""
    out: Name | None = None
    """The output folder, or `s3://BUCKET/PREFIX`. The default is `runs/default`."""
    add: bool = False
    """Keep the folder's other models and studies in its tables."""
    seed: Annotated[int, Field(ge=0), BeforeValidator(_not_boolean)] = 0
    """The seed for generated items, for the items that `limit` and `precision` draw, and for sampled
    replies."""
    precision: dict[Name, Margin] = {}
    """From a metric to a margin in its unit, such as `{dds: 5}`. Each model draws items until its 95%
    interval is within that margin of its value, or the items run out. Studies without the metric run all
    their items."""
    shard_size: Count | None = None
    """The requests in one shard, which is the unit of work and of storage. An item's requests are never
    split. The default is 128 on CPUs and 1,024 on GPUs."""
    ray_address: Name | None = None
    """An existing Ray cluster. The default is `RAY_ADDRESS`, and without that a private local cluster."""
    swap_models: bool = False
    """Load a study's models one at a time. This happens anyway where the GPUs are too few for them."""
    gpu_memory: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    """The GiB of one GPU, for placing models on nodes that have no `gpu_memory` label. The default is what
    `nvidia-smi` reports."""
    gpus_per_node: Count | None = None
    """The GPUs of a node that the cluster's autoscaler can add. With this set, the run asks for such
    nodes."""
    wait_seconds: Seconds = 3600
    """How long to wait for GPUs while nothing is running."""
    time_limit_seconds: Seconds | None = None
    """After this long, stop and publish the models that have finished."""
    audit: Count | None = None
    """Score this many of each model's stored requests again, and report the drift."""
    offline: bool = False
    """Use only what `rolebias fetch` has staged."""
    lock_file: Name = "rolebias.lock.json"
    """Where `rolebias fetch` records commits. For a sweep file, the default is `NAME.lock.json` beside it."""

    def all_models(self) -> list[Model]:
        """The subjects, and those of the other parts."""
        others = (getattr(study, part) for study in self.studies for part in PARTS)
        return [*self.models, *filter(None, others)]

    @model_validator(mode="after")
    def _hand_down_settings(self) -> Self:
        for model in self.models:
            _inherit(model, self, ModelSettings)
        listed = {model.label or model.name: model for model in self.models}
        for owner in (self, *self.studies):
            for part in PARTS:
                if model := getattr(owner, part):
                    named = listed.get(model.name) if model.model_fields_set == {"name"} else None
                    setattr(owner, part, named or _inherit(model, self, ModelSettings))
        for study in self.studies:
            _inherit(study, self, StudySettings)
        return self


def _inherit(entry: BaseModel, sweep: Sweep, shared: type[BaseModel]) -> BaseModel:
    for field in shared.model_fields.keys() - entry.model_fields_set:
        setattr(entry, field, getattr(sweep, field))
    return entry


def json_schema() -> dict[str, Any]:
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **Sweep.model_json_schema()}
