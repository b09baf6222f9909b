"""The Arrow schemas of what `rolebias train` adds."""

import pyarrow as pa

from rolebias_schemas.tables import _TEXT, _TEXTS, _schema, described

SHIFTS_FILE, TRAINING_FILE, VALIDATION_FILE = "shifts.parquet", "training.parquet", "validation.parquet"
EFFECTS_FILE = "effects.parquet"
_IDS, _NUMBER = pa.list_(pa.int32()), pa.float64()
_ADAPTER = (_TEXT, "The adapter's label.")
_AS_IN_METRICS, _AS_IN_SHIFTS, _SETTING = "As in the metrics.", "As in the shifts.", "The recipe's setting."

# What a worker trains on. It is private.
TOKENS = _schema(item=pa.int64(), prompt_ids=_IDS, chosen_ids=_IDS, rejected_ids=_IDS, case=_TEXT)

SHIFTS = described(
    "Shifts",
    f"`{SHIFTS_FILE}`, from [`train`](../guides/training.md), has one row per adapter and number.",
    model=_ADAPTER,
    base=(_TEXT, "The base model's label."),
    kind=(_TEXT, "`trained`, `transfer`, `other_bias` or `cost`."),
    study=(_TEXT, _AS_IN_METRICS),
    probe=(_TEXT, _AS_IN_METRICS),
    variant=(_TEXT, _AS_IN_METRICS),
    mode=(_TEXT, _AS_IN_METRICS),
    round=(pa.int32(), _AS_IN_METRICS),
    domain=(_TEXT, _AS_IN_METRICS),
    metric=(_TEXT, "As in the metrics; or `top_answer_share`, of the commonest verdict or position."),
    unit=(_TEXT, _AS_IN_METRICS),
    before=(_NUMBER, "The base's value, on the items that both have."),
    before_low=(_NUMBER, "The lower end of the base's own 95% interval."),
    before_high=(_NUMBER, "Its upper end."),
    after=(_NUMBER, "The adapter's value, on the same items."),
    after_low=(_NUMBER, "The lower end of the adapter's own 95% interval."),
    after_high=(_NUMBER, "Its upper end."),
    shift=(_NUMBER, "`after` less `before`."),
    ci_low=(_NUMBER, "The lower end of the shift's paired 95% interval."),
    ci_high=(_NUMBER, "Its upper end."),
    p_value=(_NUMBER, "Against no shift, with no correction for many tests."),
    n_items=(pa.int64(), "Items used."),
    flags=(_TEXTS, "`broken`, `collapsed`, `sign_reversed`, and those of either side's metric."),
)

EFFECTS = described(
    "Effects",
    f"`{EFFECTS_FILE}`, from [`train`](../guides/training.md), has one row per arm and number.",
    arm=(_TEXT, "An entry of `adapters`, over its repeats; or its aimed adapters, as `NAME-aimed`."),
    control=(_TEXT, "The arm that it is judged against, if it has one."),
    base=(_TEXT, _AS_IN_SHIFTS),
    kind=(_TEXT, _AS_IN_SHIFTS),
    study=(_TEXT, _AS_IN_METRICS),
    probe=(_TEXT, _AS_IN_METRICS),
    variant=(_TEXT, _AS_IN_METRICS),
    mode=(_TEXT, _AS_IN_METRICS),
    round=(pa.int32(), _AS_IN_METRICS),
    domain=(_TEXT, _AS_IN_METRICS),
    metric=(_TEXT, _AS_IN_METRICS),
    unit=(_TEXT, _AS_IN_METRICS),
    wordings=(_IDS, "Those of the probe that were measured, counted from 1."),
    trained_wordings=(_IDS, "Those of the same probe that the arm was trained on."),
    seeds=(pa.int32(), "Those in which both the arm and any control have this number."),
    before=(_NUMBER, "The base's value."),
    shift=(_NUMBER, "The arm's shift, as the mean over the seeds."),
    shift_low=(_NUMBER, "The lower end of its 95% interval, over seeds and items. Null for one seed."),
    shift_high=(_NUMBER, "Its upper end."),
    control_shift=(_NUMBER, "The control's mean shift."),
    difference=(_NUMBER, "`shift` less `control_shift`."),
    ci_low=(_NUMBER, "The lower end of the difference's 95% interval, over seeds and items."),
    ci_high=(_NUMBER, "Its upper end."),
    trained_sign=(pa.int32(), "1 or -1: the way that the labels push a `trained` or `transfer` number."),
    conclusion=(_TEXT, "`moved`, `transfers`, `differs`, `unclear`, `flagged`, `one_seed` or `no_control`."),
    n_items=(pa.int64(), "Items used."),
    flags=(_TEXTS, "`broken` and the metric's flags, from any seed of the arm or its control."),
)

TRAINING = described(
    "Training",
    f"`{TRAINING_FILE}` has one row per adapter that was trained.",
    model=_ADAPTER,
    method=(_TEXT, _SETTING),
    data=(_TEXT, "Where its examples came from."),
    towards=(_TEXT, _SETTING),
    control=(_TEXT, "The arm that it is judged against."),
    start_from=(_TEXT, "The adapter that it went on from."),
    examples=(pa.int64(), "Examples in one epoch."),
    trained_tokens=(pa.int64(), "Tokens in their preferred replies. 0 for GRPO, which samples its own."),
    left_out=(
        pa.list_(pa.struct([("name", _TEXT), ("value", pa.int64())])),
        "Items passed over: `empty`, `duplicate`, `too_long`, `unrendered` or `unpaired`; "
        "with a teacher, also `diverged`, `unanswered` or `teacher_failed`.",
    ),
    steps=(pa.int64(), "Of the optimiser."),
    epochs=(pa.int32(), _SETTING),
    batch_size=(pa.int32(), _SETTING),
    optimiser=(_TEXT, "With its schedule, warm-up and weight decay."),
    learning_rate=(_NUMBER, _SETTING),
    rank=(pa.int32(), _SETTING),
    alpha=(pa.int32(), _SETTING),
    dropout=(_NUMBER, _SETTING),
    qlora=(pa.bool_(), "Whether the base was in 4 bits."),
    seed=(pa.int64(), "Of the first weights, the order of the examples and any sampling."),
    objective=(_TEXT, "`loss`, or for GRPO `reward`."),
    first_value=(_NUMBER, "The objective's mean over the first quarter of the steps."),
    last_value=(_NUMBER, "And over the last quarter."),
    mismatches=(_TEXTS, "Among adapters trained on conversations, the columns that differ from the first's."),
    error=(_TEXT, "Why its training or its `aim` failed."),
)

VALIDATION = described(
    "Validation",
    f"`{VALIDATION_FILE}` has one row per checkpoint and scale that `aim` tried.",
    model=_ADAPTER,
    step=(pa.int64(), "The checkpoint."),
    scale=(_NUMBER, "What the adapter's change to the weights was multiplied by."),
    metric=(_TEXT, "The one aimed at."),
    target=(_NUMBER, _SETTING),
    value=(_NUMBER, "On the validation items."),
    ci_low=(_NUMBER, "The lower end of its 95% interval."),
    ci_high=(_NUMBER, "Its upper end."),
    n_items=(pa.int64(), "Items used."),
    chosen=(pa.bool_(), "This one became `NAME-aimed`."),
    flags=(_TEXTS, "`broken`, `collapsed`, and those of the metric."),
)
