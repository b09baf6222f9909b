"""The recipe file. Its docstrings are the manual's reference: run `make reference` after a change."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    JsonValue,
    field_validator,
    model_validator,
)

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
    """An entry of `data` is a study's items, or conversations in one of TRL's formats."""

    study: Name | None = None
    """`STUDY`, `STUDY:PROBE` or the path of your own study. Without one, `items` holds conversations."""
    items: Name | None = None
    """A file, or a hub data set as `hf://OWNER/NAME[@REVISION]`. The default is the study's built-in
    items."""
    source: Name | None = None
    """One of the public data sets that the probe can read."""
    config: Name | None = None
    """The hub data set's config."""
    split: Name | None = None
    """The hub data set's split."""
    sheet: Name | None = None
    """The workbook's sheet."""
    encoding: Name | None = None
    """The text file's encoding, such as `cp1253`. By default it is detected."""
    columns: dict[str, Annotated[str, Field(coerce_numbers_to_str=True)]] = {}
    """A mapping from our name for a field to the heading that it has in your items."""
    options: dict[str, JsonValue] = {}
    """The probe's own settings."""
    variant: Name = "default"
    """The form of the probe to train on."""
    domains: Names = []
    """The domains to train on. The default is all of them."""
    conditions: Names = []
    """The conditions to train on. The default is all but the controls, or in `user_assistant:channels` the
    pair `tool_vs_user`."""
    exclude_measured: bool = False
    """Leave out the items that `studies` measures. Otherwise such an item in the data stops the run."""
    final_answers: bool = False
    """Cut each conversation's reply down to its last boxed answer, or else to its last line."""
    teacher: NamedModel | None = None
    """The model that writes ReTAS trajectories. Without one, they are built from the gold labels."""


DataList = Annotated[
    list[Data], BeforeValidator(_entries, json_schema_input_type=str | Data | list[str | Data])
]


class Aim(_Settings):
    """`aim` chooses the checkpoint or the adapter scale at which a metric comes closest to a target."""

    target: Number = 0
    """The value that the metric should have."""
    metric: Name | None = None
    """The default is the trained probe's headline metric, or `net` for ReTAS."""
    items: Count = 200
    """The number of validation items for each entry of `data`."""
    data: DataList = []
    """Validation data of your own. By default the items are taken out of the training data."""
    scales: list[Number] = [0.25, 0.5, 0.75]
    """The scales of the last checkpoint to try, besides 0 and 1. Where the metric crosses the target between
    two of them, the interpolated scale is tried too."""
    checkpoints: bool = True
    """Also try the checkpoints after each quarter of the steps."""


class Rewards(_Settings):
    """These are the weights of the ReTAS rewards, each of which is 0 or 1. A weight of 0 removes that
    reward."""

    format: Amount = 1
    """Earned when thesis, antithesis, synthesis, label and action each appear once, in order, and the three
    sections have different texts of their own."""
    attribution: Amount = 2
    """Earned when the label is the gold one."""
    answer: Amount = 4
    """Earned when the kept answer is right, a revision mends a wrong one, or the query finds the missing
    evidence."""


class TrainingSettings(_Settings):
    """The following can be set on one adapter, or at the top of the file for every adapter that does not set
    its own."""

    method: Method = "dpo"
    """`dpo`, `sft` or `grpo`."""
    data: DataList = []
    """What to train on, as one entry or a list."""
    towards: Name | None = None
    """The label to prefer, such as `user`, or `random` for a control. The default is the right answer."""
    examples: Count | None = None
    """Use at most this many training examples. They are chosen by seed and content, in whole items or blocks,
    and at least one of those is kept. The default is all."""
    example_tokens: Count = 2048
    """An item with an example of more tokens than this is left out. Nothing is truncated."""
    learning_rate: Rate | None = None
    """The peak rate of AdamW, on a cosine schedule. The default is 2e-5 for SFT, and 1e-5 otherwise."""
    epochs: Count | None = None
    """The default is 2 for DPO, 3 for SFT and 1 for GRPO. The last step is filled up from one more epoch."""
    batch_size: Count | None = None
    """The examples in one step, over all workers. For GRPO it counts replies. The default is 8 for SFT, and
    32 otherwise."""
    micro_batch: Count = 4
    """The most examples that one worker computes at once. It changes only speed and memory, so lower it if
    memory runs out."""
    warmup: Share = 0.1
    """The share of the steps over which the learning rate rises."""
    weight_decay: Amount = 0
    """AdamW's weight decay."""
    beta: Amount | None = None
    """The strength of the pull towards the starting model. The default is 0.1 for DPO and 0 for GRPO."""
    rank: Count = 8
    """The LoRA rank. All linear layers but the output are adapted; in a mixture of experts, only attention
    is."""
    alpha: Count = 16
    """LoRA's alpha."""
    dropout: Share = 0
    """LoRA's dropout. TRL turns it off for DPO."""
    qlora: bool = False
    """On a GPU, train on the base model in 4-bit NF4. Set `quantization: bitsandbytes` to measure it that way
    too."""
    rewards: Rewards = Rewards()
    """The weights of GRPO's rewards."""
    group_size: Annotated[Count, Field(ge=2)] = 8
    """The number of replies that GRPO samples for each prompt."""
    reply_tokens: Count = 1024
    """The most tokens in a reply that GRPO samples or a teacher writes."""
    workers: Count | None = None
    """The processes that train one adapter, which must divide `batch_size`. More than one train through Ray
    Train. The default is one per GPU, or one on CPUs."""
    checkpoint_steps: Count = 50
    """The steps between checkpoints, and so the most that a killed run loses."""
    keep_checkpoints: bool = False
    """Save step 0, each quarter of the training and every `checkpoint_steps` as adapters that can be swept:
    `adapters/NAME/checkpoint-STEP`."""
    repeats: Count | None = None
    """Train `NAME`, `NAME-2` and so on, on the same examples with different seeds. Each draws its own
    `random` labels. A conclusion needs more than one. The default is 1, or 3 with the `matched` preset."""
    aim: Aim | None = None
    """Choose the checkpoint or scale that brings a metric closest to a target."""


class Adapter(TrainingSettings):
    """An entry of `adapters` is a mapping of these settings."""

    name: Annotated[Name, AfterValidator(_folder_name)]
    """The adapter's label in the outputs, and the name of its folder. Use letters, digits and underscores."""
    start_from: Name | None = None
    """An earlier adapter of this recipe, whose weights are trained further."""
    control: Name | None = None
    """For an adapter that trains on conversations, the adapter to judge it against. One that trains on a
    study is judged against the same training with random labels."""


class Recipe(Sweep, TrainingSettings):
    """A recipe is a sweep of one model, with adapters to train on that model and measure beside it. It takes
    all of a sweep's settings too, except `precision` and `add`."""

    adapters: list[Adapter] = []
    """The adapters to train."""
    preset: Literal["matched"] | None = None
    """`matched` keeps the adapters equal in everything but their method and data."""

    @field_validator("precision")
    @classmethod
    def _fixed_items(cls, precision: dict[str, float]) -> dict[str, float]:
        if precision:
            raise ValueError("a recipe measures its base and adapters on the same items. Use `limit`")
        return precision

    @field_validator("add")
    @classmethod
    def _own_tables(cls, add: bool) -> bool:
        if add:
            raise ValueError(
                "a recipe's tables hold its base and adapters. Use `rolebias run --add` after it"
            )
        return add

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
