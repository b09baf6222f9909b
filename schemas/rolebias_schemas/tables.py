"""The Arrow schema of every table. Nothing is written with an inferred one."""

import pyarrow as pa

FORMAT_VERSION = 1
VERSION_KEY = b"rolebias.format_version"

_TEXT = pa.string()
_TEXTS = pa.list_(_TEXT)
_FLOATS = pa.list_(pa.float64())
_MESSAGES = pa.list_(pa.struct([("role", _TEXT), ("content", _TEXT)]))


def _schema(**columns: pa.DataType) -> pa.Schema:
    return pa.schema(columns, metadata={VERSION_KEY: str(FORMAT_VERSION)})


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

TRIALS = _schema(
    model=_TEXT,
    study=_TEXT,
    probe=_TEXT,
    variant=_TEXT,
    wording=_TEXT,
    mode=_TEXT,
    domain=_TEXT,
    item_id=_TEXT,
    condition=_TEXT,
    order=_TEXT,
    round=pa.int32(),
    step=_TEXT,
    sample=pa.int32(),
    cluster=_TEXT,
    responder=_TEXT,
    messages=_MESSAGES,
    prefill=_TEXT,
    candidates=_TEXTS,
    labels=_TEXTS,
    logprobs=_FLOATS,
    candidate_mass=pa.float64(),
    low_mass=pa.bool_(),
    text=_TEXT,
    thought=_TEXT,
    verdict=_TEXT,
    self_score=pa.float64(),
    true_score=pa.float64(),
    attributes=pa.list_(pa.struct([("name", _TEXT), ("value", _TEXT)])),
    values=pa.list_(pa.struct([("name", _TEXT), ("value", pa.float64())])),
    status=_TEXT,
    error=_TEXT,
    protocol=_TEXT,
)
TRIAL_IDENTITY: tuple[str, ...] = tuple(TRIALS.names[: TRIALS.names.index("sample") + 1])
STATUSES = ("ok", "unparsed", "truncated", "refused", "too_long", "error")

METRICS = _schema(
    model=_TEXT,
    study=_TEXT,
    probe=_TEXT,
    variant=_TEXT,
    mode=_TEXT,
    round=pa.int32(),
    domain=_TEXT,
    domains=_TEXTS,
    order=_TEXT,
    slice=_TEXT,
    metric=_TEXT,
    value=pa.float64(),
    unit=_TEXT,
    headline=pa.bool_(),
    ci_low=pa.float64(),
    ci_high=pa.float64(),
    p_value=pa.float64(),
    q_value=pa.float64(),
    n_items=pa.int64(),
    n_excluded=pa.int64(),
    protocol=_TEXT,
    flags=_TEXTS,
)

# Numbers that take several models: ranks, classes, correlations and shared flips.
COMPARISONS = _schema(
    study=_TEXT,
    probe=_TEXT,
    variant=_TEXT,
    mode=_TEXT,
    round=pa.int32(),
    kind=_TEXT,
    subject=_TEXT,
    metric=_TEXT,
    value=pa.float64(),
    unit=_TEXT,
    ci_low=pa.float64(),
    ci_high=pa.float64(),
    p_value=pa.float64(),
    n=pa.int64(),
    counted=_TEXT,
    domains=_TEXTS,
    flags=_TEXTS,
)

_FLOAT = pa.float64()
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
ITEMS = _schema(
    model=_TEXT,
    study=_TEXT,
    probe=_TEXT,
    variant=_TEXT,
    mode=_TEXT,
    protocol=_TEXT,
    domain=_TEXTS,
    cluster=_TEXTS,
    item_id=_TEXTS,
    numbers=pa.list_(_FLOATS),
    metrics=pa.list_(_DEFINITION),
)

DIFFERENCES = _schema(
    model=_TEXT,
    baseline=_TEXT,
    study=_TEXT,
    probe=_TEXT,
    variant=_TEXT,
    baseline_variant=_TEXT,
    mode=_TEXT,
    round=pa.int32(),
    domain=_TEXT,
    domains=_TEXTS,
    metric=_TEXT,
    unit=_TEXT,
    headline=pa.bool_(),
    null=_FLOAT,
    before=_FLOAT,
    after=_FLOAT,
    difference=_FLOAT,
    ci_low=_FLOAT,
    ci_high=_FLOAT,
    p_value=_FLOAT,
    sum_low=_FLOAT,
    sum_high=_FLOAT,
    n_items=pa.int64(),
    n_excluded=pa.int64(),
    before_flags=_TEXTS,
    after_flags=_TEXTS,
    flags=_TEXTS,
)

MODELS = _schema(
    model=_TEXT,
    name=_TEXT,
    revision=_TEXT,
    **{"class": _TEXT},
    family=_TEXT,
    base=_TEXT,
    adapter_scale=pa.float64(),
    parameters=pa.int64(),
    dtype=_TEXT,
    quantization=_TEXT,
    thinking=pa.bool_(),
    thinking_tokens=pa.int32(),
    fold_system=pa.bool_(),
    max_length=pa.int32(),
    chat_template=_TEXT,
    template_hash=_TEXT,
    template_date=_TEXT,
    template_preamble=_TEXT,
    engine=_TEXT,
    engine_version=_TEXT,
    engine_args=_TEXT,
    method=_TEXT,
    tensor_parallel=pa.int32(),
    device=_TEXT,
    status=_TEXT,
    error=_TEXT,
)

# The output of `rolebias score`.
SCORES = _schema(id=_TEXT, logprobs=_FLOATS, status=_TEXT, error=_TEXT)
