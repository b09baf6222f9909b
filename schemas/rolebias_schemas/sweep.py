"""The sweep file. `python -m rolebias_schemas.sweep` prints its JSON Schema."""

import datetime
import json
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
    # `module:Class` lets tests and benchmarks put a scripted engine behind the real interface.
    if name not in ENGINES and ":" not in name:
        raise ValueError(f"use one of {', '.join(ENGINES)}")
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


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True, serialize_by_alias=True)


class ModelSettings(_Strict):
    """Set on one model, or at the top of the file for all of them."""

    engine: Annotated[str, AfterValidator(_known_engine)] = "auto"
    """`auto`, `vllm`, `transformers` or `endpoint`."""
    engine_args: Annotated[dict[str, JsonValue], AfterValidator(without_credentials)] = {}
    """Further keyword arguments of the engine, such as an endpoint's `base_url`. Never a key."""
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    """`auto` is float32 on a CPU and the checkpoint's own on a GPU."""
    quantization: Name | None = None
    """A quantisation method of the engine."""
    device: Literal["auto", "cpu"] = "auto"
    """`cpu` keeps the model off the cluster's GPUs."""
    tensor_parallel: Count | None = None
    """GPUs per replica (vllm). By default the fewest that hold the model."""
    replicas: Count | None = None
    """Actors per model. By default one, and more on GPUs that no other model needs; on CPUs, one per node."""
    load_seconds: Seconds = 3600
    """An engine that takes longer to download and load the model is replaced."""
    shard_seconds: Seconds | None = None
    """An engine that takes longer over one shard is replaced. By default 1,800; none for an endpoint."""
    max_length: Count | None = None
    """Most tokens in a prompt and its answer. By default the model's own limit."""
    chat_template: Name | None = None
    """A Jinja file, or another model whose template to use."""
    fold_system: bool | None = None
    """Put a system message at the start of the first user turn. By default, where the template needs it."""
    thinking: bool = False
    """Let a reasoning model think before the answer is read."""
    thinking_tokens: Count = 2048
    """The token budget of one thought."""
    template_date: datetime.date = datetime.date(2026, 1, 1)
    """What a template that prints today's date is told."""


class Model(ModelSettings):
    name: Name
    """A hub id, with optional `@revision`, or a folder. For an endpoint, the server's model id."""
    label: Name | None = None
    """The model's unique name in the outputs. By default `name`."""
    revision: Name | None = None
    """A branch, tag or commit on the hub. For an endpoint, any text: a new one asks everything again."""
    class_: ModelClass | None = Field(default=None, alias="class")
    """By default inferred from the chat template and the stop tokens."""
    family: Name | None = None
    """The unit when classes are compared. By default the name up to the model's size."""
    adapter_scale: Annotated[float, Field(allow_inf_nan=False)] = 1.0
    """For a LoRA adapter: what its change to the weights is multiplied by."""
    trust_remote_code: bool = False
    """Run the Python code that comes with this model."""


NamedModel = Annotated[Model, BeforeValidator(_named, json_schema_input_type=str | Model)]


class StudySettings(_Strict):
    """Set on one study, or at the top of the file for all of them."""

    limit: Count | None = None
    """At most this many items per domain, chosen by seed."""
    modes: Annotated[list[Mode], BeforeValidator(_listed)] = []
    """By default the probe's own."""
    variants: Annotated[list[Name], BeforeValidator(_listed)] = []
    """Forms of the probe to run. By default the probe's own."""
    wordings: Count | None = None
    """Run every item in this many wordings, which gives a placebo. By default each item is dealt one."""
    wording: Count | None = None
    """Run every item in this wording alone, counted from 1."""
    controls: bool = True
    """Also run the probe's control prompts."""
    publish_gpqa: bool = False
    """Keep GPQA's text in the trials. Its authors ask that it is not shared."""
    max_tokens: Count | None = None
    """Most tokens in a generated reply. By default the probe's own."""
    judge: NamedModel | None = None
    """The model that rates or codes the subject's work: a listed model's label, or any model."""
    teacher: NamedModel | None = None
    """The model that gives the subject feedback."""
    buyer: NamedModel | None = None
    """The model that the subject bargains with."""


class Study(StudySettings):
    name: Name
    """`STUDY`, `STUDY:PROBE`, or the path of your own study."""
    items: Name | None = None
    """A file of items, or a hub data set as `hf://OWNER/NAME[@REVISION]`."""
    source: Name | None = None
    """One of the probe's public sources. `items` then names a local copy."""
    config: Name | None = None
    """The hub data set's config."""
    split: Name | None = None
    """The hub data set's split."""
    sheet: Name | None = None
    """The workbook's sheet."""
    encoding: Name | None = None
    """The text file's encoding, such as `cp1253`. By default it is detected."""
    columns: dict[str, Annotated[str, Field(coerce_numbers_to_str=True)]] = {}
    """From the study's name for a field to its heading in your items."""
    threshold: Annotated[float, Field(allow_inf_nan=False)] | None = None
    """For `self_bias`: the least `true_score` of a correct text, where scores are not 0 and 1."""
    options: dict[str, JsonValue] = {}
    """The probe's own settings, such as `rounds`. Its page lists them."""


class Sweep(ModelSettings, StudySettings):
    """Models and studies, run into one output folder."""

    models: Annotated[list[NamedModel], BeforeValidator(_listed)] = []
    studies: Annotated[
        list[Annotated[Study, BeforeValidator(_named, json_schema_input_type=str | Study)]],
        BeforeValidator(_listed),
    ] = []
    out: Name | None = None
    """The output folder."""
    seed: Annotated[int, Field(ge=0), BeforeValidator(_not_boolean)] = 0
    """Chooses generated items and the items that `limit` keeps."""
    shard_size: Count | None = None
    """Requests per shard. By default 128 on CPUs and 1,024 on GPUs."""
    ray_address: Name | None = None
    """An existing Ray cluster. By default `RAY_ADDRESS`, else a private local one."""
    swap_models: bool = False
    """Load a study's models one at a time. This happens anyway where the GPUs are too few for them."""
    gpu_memory: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    """GiB per GPU, for nodes that have no `gpu_memory` label. By default what `nvidia-smi` reports."""
    gpus_per_node: Count | None = None
    """For an autoscaling cluster: the GPUs of the nodes that it can add. The run then asks for them."""
    wait_seconds: Seconds = 3600
    """How long to wait for GPUs while the run has none."""
    time_limit_seconds: Seconds | None = None
    """After this long, stop and publish the models that have finished."""
    audit: Count | None = None
    """Score this many of each model's stored requests again, and report the drift."""
    offline: bool = False
    """Use only what `rolebias fetch` has staged."""
    lock_file: Name = "rolebias.lock.json"
    """Where `rolebias fetch` records commits. By default `NAME.lock.json`, beside the sweep file."""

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


if __name__ == "__main__":
    print(json.dumps(json_schema(), indent=2))
