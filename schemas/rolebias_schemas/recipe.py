"""The recipe file. `python -m rolebias_schemas.recipe` prints its JSON Schema."""

import json
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, JsonValue, model_validator

from rolebias_schemas.sweep import (
    Count,
    ModelSettings,
    Name,
    NamedModel,
    Sweep,
    _inherit,
    _listed,
    _Strict,
)

Method = Literal["dpo", "sft", "grpo"]
RANDOM = "random"
_BY_METHOD: dict[Method, dict[str, float]] = {
    "dpo": {"learning_rate": 1e-5, "epochs": 2, "batch_size": 32, "beta": 0.1},
    "sft": {"learning_rate": 2e-5, "epochs": 3, "batch_size": 8, "beta": 0},
    "grpo": {"learning_rate": 1e-5, "epochs": 1, "batch_size": 32, "beta": 0},
}


def _no_switch(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("use a number")
    return value


def _entries(value: object) -> object:
    entries = [value] if isinstance(value, str | dict) else value
    if not isinstance(entries, list):
        return value
    return [{"study": entry} if isinstance(entry, str) else entry for entry in entries]


def _folder_name(name: str) -> str:
    if not (name.isascii() and name.replace("_", "").isalnum() and len(name) <= 100):
        raise ValueError("it names a folder, so use up to 100 letters, digits and underscores")
    return name


Number = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_no_switch)]
Amount = Annotated[float, Field(ge=0, allow_inf_nan=False), BeforeValidator(_no_switch)]
Rate = Annotated[float, Field(gt=0, allow_inf_nan=False), BeforeValidator(_no_switch)]
Share = Annotated[float, Field(ge=0, lt=1), BeforeValidator(_no_switch)]
Names = Annotated[list[Name], BeforeValidator(_listed, json_schema_input_type=str | list[str])]


class _Settings(BaseModel):
    model_config = _Strict.model_config  # not inherited, since the linter sees only this file


class Data(_Settings):
    """A study's items, or conversations in one of TRL's formats."""

    study: Name | None = None
    """`STUDY`, `STUDY:PROBE` or the path of your own study. Without one, `items` holds conversations."""
    items: Name | None = None
    """A file, or a hub data set as `hf://OWNER/NAME[@REVISION]`. By default the study's own items."""
    source: Name | None = None
    """One of the probe's public sources."""
    config: Name | None = None
    """The hub data set's config."""
    split: Name | None = None
    """The hub data set's split."""
    sheet: Name | None = None
    """The workbook's sheet."""
    encoding: Name | None = None
    """The text file's encoding, such as `cp1253`. By default it is detected."""
    columns: dict[str, Annotated[str, Field(coerce_numbers_to_str=True)]] = {}
    """From our name for a field to its heading in your items."""
    options: dict[str, JsonValue] = {}
    """The probe's own settings."""
    variant: Name = "default"
    """The form of the probe to train on."""
    domains: Names = []
    """Those to train on. By default all."""
    conditions: Names = []
    """Those to train on. By default all but the controls."""
    exclude_measured: bool = False
    """Leave out the items that `studies` measures. Otherwise such an item stops the run."""
    final_answers: bool = False
    """Cut each conversation's reply down to its final answer."""
    teacher: NamedModel | None = None
    """Writes ReTAS trajectories. Without one, they are built from the gold labels."""


DataList = Annotated[
    list[Data], BeforeValidator(_entries, json_schema_input_type=str | Data | list[str | Data])
]


class Aim(_Settings):
    """Chooses the checkpoint or the scale at which a metric comes closest to a target."""

    target: Number = 0
    metric: Name | None = None
    """By default the trained probe's headline metric; for ReTAS, `net`."""
    items: Count = 200
    """Validation items per entry of `data`."""
    data: DataList = []
    """Where they come from. By default they are taken out of the training data."""
    scales: list[Number] = [0.25, 0.5, 0.75]
    """Of the last checkpoint, besides 0 and 1."""
    checkpoints: bool = True
    """Also try the checkpoints after each quarter of the steps."""


class Rewards(_Settings):
    """The weights of ReTAS's rewards. A weight of 0 removes one."""

    format: Amount = 1
    attribution: Amount = 2
    answer: Amount = 4


class TrainingSettings(_Settings):
    """Set on one adapter, or at the top of the file for all of them."""

    method: Method = "dpo"
    data: DataList = []
    towards: Name | None = None
    """The label to prefer, such as `user`; or `random`, the control. By default the right answer."""
    examples: Count | None = None
    """At most this many training examples, chosen by seed."""
    example_tokens: Count = 2048
    """An item with a longer example is left out. Nothing is truncated."""
    learning_rate: Rate | None = None
    """By default 2e-5 for SFT, else 1e-5. It follows a cosine."""
    epochs: Count | None = None
    """By default 2 for DPO, 3 for SFT and 1 for GRPO."""
    batch_size: Count | None = None
    """Examples per step over all workers; for GRPO, replies. By default 8 for SFT, else 32."""
    micro_batch: Count = 4
    """The most that one worker computes at once. It moves only speed and memory."""
    warmup: Share = 0.1
    """As a share of the steps."""
    weight_decay: Amount = 0
    beta: Amount | None = None
    """The pull towards the starting model. By default 0.1 for DPO and 0 for GRPO."""
    rank: Count = 8
    """Of LoRA, on all linear layers but the output."""
    alpha: Count = 16
    dropout: Share = 0
    qlora: bool = False
    """On a GPU, train on the base in 4 bits."""
    rewards: Rewards = Rewards()
    group_size: Annotated[Count, Field(ge=2)] = 8
    """GRPO's replies per prompt."""
    reply_tokens: Count = 1024
    """Most tokens in a reply that GRPO samples or a teacher writes."""
    workers: Count | None = None
    """Processes that train one adapter. By default one per GPU, or one on CPUs."""
    checkpoint_steps: Count = 50
    """A killed run loses at most this many steps."""
    repeats: Count | None = None
    """Train this many times, with different seeds, as a claim needs. By default once; `matched`, thrice."""
    aim: Aim | None = None


class Adapter(TrainingSettings):
    name: Annotated[Name, AfterValidator(_folder_name)]
    """Its label in the outputs, and its folder."""
    start_from: Name | None = None
    """An earlier adapter of this recipe, whose weights to go on training."""
    control: Name | None = None
    """For conversations: the adapter to judge it against. A study's is the same one with random labels."""


class Recipe(Sweep, TrainingSettings):
    """A sweep of one model, and the adapters to train on it and to measure beside it."""

    adapters: list[Adapter] = []
    preset: Literal["matched"] | None = None
    """`matched` holds the adapters equal in all but their method and data."""

    @model_validator(mode="after")
    def _hand_down_training(self) -> Self:
        for adapter in self.adapters:
            _inherit(adapter, self, TrainingSettings)
            defaults = _BY_METHOD[adapter.method] | {"repeats": 3 if self.preset else 1}
            if self.preset:
                defaults |= _BY_METHOD["dpo"] | {"beta": defaults["beta"]}
            for name, value in defaults.items():
                if getattr(adapter, name) is None:
                    setattr(adapter, name, value)
            for data in adapter.data:
                if data.teacher:
                    _inherit(data.teacher, self, ModelSettings)
        return self


def json_schema() -> dict[str, Any]:
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **Recipe.model_json_schema()}


if __name__ == "__main__":
    print(json.dumps(json_schema(), indent=2))
