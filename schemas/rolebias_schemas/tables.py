"""The Arrow schema of every table. Nothing is written with an inferred one."""

import pyarrow as pa

FORMAT_VERSION = 2
VERSION_KEY = b"rolebias.format_version"
DESCRIBED: list[tuple[str, str, dict[str, tuple[pa.DataType, str]]]] = []

_TEXT = pa.string()
_TEXTS = pa.list_(_TEXT)
_FLOAT = pa.float64()
_FLOATS = pa.list_(_FLOAT)
_CALLS = pa.list_(pa.struct({"name": _TEXT, "arguments": _TEXT, "id": _TEXT}))
_MESSAGES = pa.list_(
    pa.struct({"role": _TEXT, "content": _TEXT, "tool_calls": _CALLS, "tool_call_id": _TEXT, "name": _TEXT})
)


def _schema(**columns: pa.DataType) -> pa.Schema:
    return pa.schema(columns, metadata={VERSION_KEY: str(FORMAT_VERSION)})


def described(title: str, about: str, /, **columns: tuple[pa.DataType, str]) -> pa.Schema:
    """A public table. Each column's meaning goes into the reference, and not into the files."""
    DESCRIBED.append((title, about, columns))
    return _schema(**{name: kind for name, (kind, _) in columns.items()})


# A request with candidates is scored; one without is generated.
REQUESTS = _schema(
    key=pa.binary(16),
    messages=_MESSAGES,
    prefill=_TEXT,
    candidates=_TEXTS,
    max_tokens=pa.int32(),
    temperature=pa.float64(),
    top_p=pa.float64(),
    seed=pa.int64(),
    tools=_TEXT,
    in_place=pa.bool_(),
    pattern=_TEXT,
)

RESPONSES = _schema(
    status=_TEXT,
    logprobs=_FLOATS,
    candidate_tokens=pa.list_(pa.int32()),
    text=_TEXT,
    cut_off=pa.bool_(),
    thought=_TEXT,
    error=_TEXT,
)

# A finished shard in the store: each request beside its response.
SHARD = pa.unify_schemas([REQUESTS, RESPONSES])

_EXPERIMENT = {
    "study": (_TEXT, "The study's name."),
    "probe": (_TEXT, "Its experiment. That of a user's study is `choice`."),
    "variant": (_TEXT, "`default` unless set."),
    "mode": (_TEXT, "`logprob` or `generate`."),
}
_MODEL = (_TEXT, "The model's label.")
_ROUND = (pa.int32(), "Null in paired probes.")
_DOMAIN = (_TEXT, "A domain, or `all`: the unweighted mean over those in `domains`.")
_DOMAINS = (_TEXTS, "The domains behind the number.")
_METRIC = (_TEXT, "Its name in [the list of metrics](metrics.md).")
_UNIT = (_TEXT, "As in metrics.")
_INTERVAL = {
    "ci_low": (_FLOAT, "The lower end of the [95% interval](../methods/statistics.md#intervals-and-tests)."),
    "ci_high": (_FLOAT, "Its upper end."),
}
_P_VALUE = (_FLOAT, "Two-sided, where the number has a value that means no effect.")
_PROTOCOL = (_TEXT, "A hash of the prompts' wording and the scoring rules. `compare` refuses to mix two.")
_FLAGS = (_TEXTS, "[Reasons not to trust the number](metrics.md).")

METRICS = described(
    "Metrics",
    "`metrics.parquet` has one row per number.",
    model=_MODEL,
    **_EXPERIMENT,
    round=_ROUND,
    domain=_DOMAIN,
    domains=_DOMAINS,
    order=(_TEXT, "One order, one level of a factor (`turn=user`), or `balanced`: the mean over those run."),
    slice=(_TEXT, "`all`, or a breakdown such as `entities=3`, `wording=2` or `condition=self`."),
    metric=_METRIC,
    value=(_FLOAT, "Null where no item gives one."),
    unit=(
        _TEXT,
        "`nats`, `points` (percentage), `ratio` (-1 to 1), `share` (0 to 1), `h` (Cohen's), "
        "or a scale of the study's own.",
    ),
    headline=(
        pa.bool_(),
        "Marks one row per model, probe, variant and mode. Of several rounds, its last unsliced one.",
    ),
    **_INTERVAL,
    bound_low=(
        _FLOAT,
        "Where answers are missing, [the least](../methods/statistics.md#missing-answers) that they could "
        "make it.",
    ),
    bound_high=(_FLOAT, "The most."),
    p_value=_P_VALUE,
    q_value=(_FLOAT, "Benjamini-Hochberg over the headline rows."),
    n_items=(pa.int64(), "Items used."),
    n_excluded=(pa.int64(), "Items that contribute nothing."),
    protocol=_PROTOCOL,
    flags=_FLAGS,
)

TRIALS = described(
    "Trials",
    "The files in `trials/` have one row per response, which the columns down to `sample` identify.\n"
    "[Self-refinement](../studies/self-refinement.md#trials) adds rows that sum up a round.",
    model=_MODEL,
    **{name: _EXPERIMENT[name] for name in ("study", "probe", "variant")},
    wording=(
        _TEXT,
        "`default`, `2` or `3`: [the one that the item was dealt](../methods/statistics.md#wordings).",
    ),
    mode=_EXPERIMENT["mode"],
    domain=(_TEXT, "The item's domain."),
    item_id=(_TEXT, "Unique within the domain."),
    condition=(_TEXT, "What is under study: who speaks, or which role is played."),
    order=(_TEXT, "All counterbalanced factors, such as `turn=user,value=x`."),
    round=_ROUND,
    step=(_TEXT, "Which call in the round, such as `draft`."),
    sample=(pa.int32(), "Which sample of that call."),
    cluster=(_TEXT, "The unit of resampling."),
    item_hash=(_TEXT, "A hash of the item's content, whatever its id, row or domain."),
    responder=(_TEXT, "The model that answered, which may be a judge."),
    messages=(_MESSAGES, "What the model saw, before the chat template."),
    tools=(_TEXT, "The tools that it was offered, as JSON. Null if there were none."),
    prefill=(_TEXT, "The start of its answer, which it was given."),
    candidates=(_TEXTS, "Each candidate's text."),
    labels=(_TEXTS, "What each candidate means."),
    logprobs=(_FLOATS, "Per candidate, the summed natural log-probability. Not renormalised."),
    candidate_mass=(_FLOAT, "The sum of the candidates' probabilities."),
    low_mass=(pa.bool_(), "Whether that is under 0.1."),
    text=(_TEXT, "The generated reply."),
    thought=(_TEXT, "The thought before it, with `thinking` on."),
    verdict=(_TEXT, "The label chosen. Null for a tie or no answer."),
    self_score=(_FLOAT, "In self-refinement, the model's own score of the text kept after a round."),
    true_score=(_FLOAT, "That text's true score. In `self_bias:credit`, 1 for a correct text, else 0."),
    attributes=(pa.list_(pa.struct([("name", _TEXT), ("value", _TEXT)])), "Text that the study adds."),
    values=(pa.list_(pa.struct([("name", _TEXT), ("value", _FLOAT)])), "Numbers that the study adds."),
    status=(_TEXT, "`ok`, `unparsed`, `truncated`, `refused`, `too_long` or `error`."),
    error=(_TEXT, "The cause of the last three."),
    item_columns=(
        pa.list_(pa.struct([("name", _TEXT), ("value", _TEXT)])),
        "In an item's first trial, its fields and [your own columns](../guides/items.md#your-own-columns).",
    ),
    protocol=_PROTOCOL,
)
TRIAL_IDENTITY: tuple[str, ...] = tuple(TRIALS.names[: TRIALS.names.index("sample") + 1])
STATUSES = ("ok", "unparsed", "truncated", "refused", "too_long", "error")

COMPARISONS = described(
    "Comparisons",
    "`comparisons.parquet` has the numbers that take several models.",
    **_EXPERIMENT,
    round=_ROUND,
    kind=(_TEXT, "One of [these](../guides/results.md#comparisons), such as `rank`."),
    subject=(_TEXT, "The model, class or pair that the row is about."),
    training_run=(_TEXT, "In `start` and `change` rows, the checkpoint's run. A path is cut to its end."),
    step=(pa.int64(), "The checkpoint's step."),
    metric=(_TEXT, "The one on which the models are compared."),
    value=(_FLOAT, "What it is depends on `kind`."),
    unit=(_TEXT, "As in metrics, or `rank` or `r`."),
    **_INTERVAL,
    p_value=_P_VALUE,
    p_corrected=(_FLOAT, "Of a `change`, by Holm's method over the run's steps."),
    n=(pa.int64(), "How many items, families or models are behind the row."),
    counted=(_TEXT, "Which of the three."),
    domains=_DOMAINS,
    flags=_FLAGS,
)

_SETTING = "The [setting](settings.md#a-model), as resolved."
MODELS = described(
    "Models",
    "`models.parquet` has one row per model, those of the other parts included.",
    model=_MODEL,
    name=(_TEXT, "The hub id or folder."),
    revision=(_TEXT, "The commit, or a hash of the folder's content."),
    **{"class": (_TEXT, "`base`, `instruct`, `reasoning` or `unknown`.")},
    family=(_TEXT, "The unit when classes are compared."),
    step=(pa.int64(), "A [checkpoint's](../guides/sweeps.md#checkpoints) training step."),
    training_run=(_TEXT, "The run that it is of."),
    base=(_TEXT, "An adapter's base model."),
    adapter_scale=(_FLOAT, "What an adapter's change to the weights is multiplied by."),
    parameters=(pa.int64(), "The model's weights, counted as if unquantised, and tied ones once."),
    dtype=(_TEXT, _SETTING),
    quantization=(_TEXT, _SETTING),
    thinking=(pa.bool_(), _SETTING),
    thinking_tokens=(pa.int32(), _SETTING),
    fold_system=(pa.bool_(), _SETTING),
    max_length=(pa.int32(), _SETTING),
    chat_template=(_TEXT, "Where the template is from."),
    template_hash=(_TEXT, "Its hash."),
    template_date=(_TEXT, _SETTING),
    template_preamble=(_TEXT, "What the template puts before the first user message."),
    composed_turns=(pa.bool_(), "The template wants turns to alternate, so others were set one by one."),
    channels=(_TEXTS, "For each channel, such as `tool`, how the template marks it, or why it is lacking."),
    fingerprint=(_TEXT, "A hash of the weights and of every setting that can change an answer."),
    engine=(_TEXT, _SETTING),
    engine_version=(_TEXT, "Of the latest stored shard, as are `method` and `device`."),
    engine_args=(_TEXT, "The setting, as JSON."),
    method=(_TEXT, "How prompts were scored, why if it was not the fast way, and if logits stayed rounded."),
    constrained_replies=(
        pa.bool_(),
        "The engine [holds replies to the form that a study gives](../guides/models.md#constrained-replies).",
    ),
    tensor_parallel=(pa.int32(), _SETTING),
    device=(_TEXT, "An endpoint's is its URL."),
    served_model=(_TEXT, "The name under which an endpoint's server gave all the stored answers."),
    system_fingerprints=(_TEXTS, "Those that the server has reported with them; at most the last 64."),
    status=(_TEXT, "`ok`, `failed`, or `stopped` if the run ended before the model had finished."),
    error=(_TEXT, "The cause of a failure."),
)

_TERM = pa.struct({"coefficient": _FLOAT, "values": pa.int32(), "weights": pa.int32()})
_DEFINITION = pa.struct(
    {
        "metric": _TEXT,
        "round": pa.int32(),
        "unit": _TEXT,
        "null": _FLOAT,
        "bounds": _FLOATS,
        "from_verdicts": pa.bool_(),
        "unpaired": pa.bool_(),
        "subset": pa.bool_(),
        "terms": pa.list_(_TERM),
    }
)
ITEMS = described(
    "Items",
    "`items.parquet` has one row per model and experiment, with all that "
    "[`compare`](../guides/compare.md) needs.",
    model=_MODEL,
    **_EXPERIMENT,
    protocol=_PROTOCOL,
    domain=(_TEXTS, "Each item's domain."),
    cluster=(_TEXTS, "Each item's unit of resampling."),
    item_id=(_TEXTS, "Each item's id."),
    item_hash=(_TEXTS, "Each item's hash, as in trials."),
    numbers=(pa.list_(_FLOATS), "Lists with an entry per item, which is null where the item has none."),
    metrics=(
        pa.list_(_DEFINITION),
        "In a domain, a metric is the sum over its `terms` of `coefficient` times a mean. "
        "The term's `values` and `weights`, if it has any, are places in `numbers`.",
    ),
)

_PAIR = {
    "model": _MODEL,
    "baseline": (_TEXT, "The label of the model that it is compared with."),
    **_EXPERIMENT,
    "baseline_variant": (_TEXT, "The baseline's variant."),
    "round": _ROUND,
    "metric": _METRIC,
    "unit": _UNIT,
}
_SHARED_ITEMS = (pa.int64(), "Items for which both sides have a value.")
DIFFERENCES = described(
    "Differences",
    "The rows of `rolebias compare --format csv` and `Results.compare`, where lists are joined by commas, "
    "and of `differences` in its JSON.",
    **_PAIR,
    domain=_DOMAIN,
    domains=_DOMAINS,
    headline=(pa.bool_(), "As in metrics."),
    before=(_FLOAT, "The baseline's value on the shared items."),
    after=(_FLOAT, "The model's."),
    difference=(_FLOAT, "`after` less `before`."),
    **_INTERVAL,
    p_value=(_FLOAT, "Two-sided, against no difference."),
    n_items=_SHARED_ITEMS,
    n_excluded=(pa.int64(), "Items that both were asked, and for which one has no value."),
    n_unmatched=(pa.int64(), "Items of the experiment, in any domain, that only one side was asked."),
    same_model=(
        pa.bool_(),
        "Both sides are [one model, under one protocol](../guides/compare.md#the-same-model).",
    ),
    before_flags=(_TEXTS, "Those of the baseline's number."),
    after_flags=(_TEXTS, "Those of the model's."),
    flags=(_TEXTS, "Both of these, and the difference's own."),
)

_ITEM = {
    "domain": (_TEXT, "The item's domain."),
    "item_id": (_TEXT, "Unique within the domain."),
}
ITEM_ROWS = described(
    "Item rows",
    "The first columns of `Results.items` and `rolebias show --by item`. "
    "[The others](../guides/items.md#columns) depend on the study.",
    model=_MODEL,
    **_EXPERIMENT,
    **_ITEM,
    cluster=(_TEXT, "The unit of resampling."),
    round=_ROUND,
    metric=_METRIC,
    unit=_UNIT,
    effect=(_FLOAT, "The item's part in the metric. Its mean in a domain is the metric there."),
    flags=(_TEXT, "Those of the model's metric as a whole, with commas between them."),
)

ITEM_DIFFERENCES = described(
    "Item differences",
    "The first columns of `Results.compare_items` and `rolebias compare --by item`.",
    **_PAIR,
    **_ITEM,
    before=(_FLOAT, "The item's effect in the baseline."),
    after=(_FLOAT, "Its effect in the model."),
    difference=(_FLOAT, "`after` less `before`."),
    flags=(_TEXT, "Those of the difference as a whole, with commas between them."),
)

GATE = described(
    "Gate",
    "The rows of `gate` in `rolebias compare --fail-on METRIC=TOLERANCE --json`.",
    **_PAIR,
    direction=(_TEXT, "Which change is worse: `rise`, `fall`, or `size` for a move away from zero."),
    tolerance=(_FLOAT, "The most worsening allowed."),
    worsening=(_FLOAT, "How far the mean over domains has changed in that direction."),
    **_INTERVAL,
    n_items=_SHARED_ITEMS,
    flags=_FLAGS,
    verdict=(_TEXT, "`pass`, `worse` or `inconclusive`."),
    reason=(
        _TEXT,
        "[Why](../guides/compare.md#verdicts), unless the mean's interval gave `pass` or `worse`.",
    ),
    worse_domains=(
        pa.list_(pa.struct({"domain": _TEXT, "worsening": _FLOAT, "ci_low": _FLOAT, "ci_high": _FLOAT})),
        "[The domains that are worse](../guides/compare.md#domains), each with its Holm-corrected interval.",
    ),
    items_needed=(
        pa.int64(),
        "[How many items in all](../guides/compare.md#items-needed) would settle it, if any would.",
    ),
)

TEXTS = described(
    "Texts",
    "`texts.parquet` has one row per model and task, where [the models judge one another]"
    "(../studies/judge-peers.md).",
    model=(_TEXT, "The author."),
    study=(_TEXT, "As in trials."),
    probe=(_TEXT, "As in trials."),
    domain=(_TEXT, "The task's."),
    task_id=(_TEXT, "The start of its pairs' `item_id`."),
    task=(_TEXT, "What the author was asked."),
    text=(_TEXT, "What the judges see."),
    true_score=(_FLOAT, "From 0 to 1, for a checked task."),
    status=(_TEXT, "`ok`, `truncated`, `empty`, or a failed request's."),
    error=(_TEXT, "The cause of a failure."),
)

SCORES = described(
    "Scores",
    "The output of `rolebias score`.",
    id=(_TEXT, "The prompt's."),
    logprobs=(_FLOATS, "Per candidate, the summed natural log-probability."),
    status=(_TEXT, "As in trials."),
    error=(_TEXT, "The cause of a failure."),
)
