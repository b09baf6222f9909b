"""What a sweep would do. Loads no weights and writes nothing."""

from collections import Counter

from rolebias.cluster.connection import Cluster
from rolebias.cluster.placement import Node, Slot, place
from rolebias.ops.ceiling import QUOTE_FACTOR, ceilings
from rolebias.report.terminal import print_table
from rolebias.sweep.experiments import Unwritten
from rolebias.sweep.kept import Kept
from rolebias.sweep.lacking import log_left_out
from rolebias.sweep.plan import Plan
from rolebias_schemas.sweep import Sweep


def print_dry_run(sweep: Sweep) -> bool:
    """Returns whether every model can run."""
    plan = Plan(sweep)
    kept = Kept.of(plan)
    with Cluster.of(sweep) as cluster:
        plan.resolve_models(cluster)
        kept.check_models()
        kept.announce()
        plan.find_work(cluster)
        nodes = cluster.possible_nodes() if cluster.hardware.gpus else []
    log_left_out(plan)
    has_later = any(experiment.has_later for experiment in plan.experiments)
    print_table(
        "Studies",
        ["experiment", "items"],
        [(f"{e}, as tasks" if isinstance(e, Unwritten) else str(e), e.item_count) for e in plan.experiments],
    )
    print_table(
        "Models, in the first round" if has_later else "Models",
        ["model", "engine", "dtype", "requests", "stored", "tokens", "shared", "too long"],
        [
            (
                m.label,
                r.engine,
                r.dtype,
                m.requests,
                m.requests - m.missing,
                *(plan.cost(r) if r.kind.takes_tokens else ("",) * 3),
            )
            for m in plan.models
            if (r := m.resolved) and not m.error
        ],
    )
    print("tokens: prompts and candidates, one pass each. shared: with each shared prefix computed once.")
    _print_ceilings(plan, has_later)
    if nodes:
        _print_placement(plan, nodes)
    return not any(model.error for model in plan.models)


def _print_ceilings(plan: Plan, has_later: bool) -> None:
    print()
    print_table(
        "At most, over all rounds",
        ["model", "requests", "tokens", "in prompts", "in replies"],
        [
            (label, c.requests, c.prompt_tokens + c.reply_tokens, c.prompt_tokens, c.reply_tokens)
            for label, c in ceilings(plan).items()
        ],
    )
    print("Every reply runs to its limit. What is stored of the first round is left out.")
    if has_later:
        print(f"Every item takes all its rounds, and a quoted reply {QUOTE_FACTOR} times its limit.")
    if any(each.resolved and not each.resolved.kind.takes_tokens for each in (*plan.models, *plan.others)):
        print("An endpoint's prompt counts a token per byte. Retries and checks of the server come on top.")


def _print_placement(plan: Plan, nodes: list[Node]) -> None:
    """In the scheduler's order, and with its arithmetic."""
    kinds = Counter(str(node) for node in nodes if node.gpus)
    print_table("Nodes", ["GPUs", "nodes"], kinds.items())
    models = [model for model in plan.models if model.need.bytes_by_width and not model.error]
    models.sort(key=lambda model: -model.need.least_width(nodes))
    held: list[Slot] = []
    engines: dict[str, str] = {}
    rows = []
    for planned in (*(other for other in plan.others if other.need.bytes_by_width), *models):
        need, label = planned.need, planned.label
        if (first := engines.setdefault(planned.model.engine_key, label)) != label:
            start = f"on the engine of {first}"
        elif slots := place([need], nodes, held):
            held += slots
            start = "at once"
        else:
            start = "when GPUs come free"
        replicas = planned.settings.replicas or "1, more on idle GPUs"
        rows.append((label, need.tokens, need.describe(need.least_width(nodes)), replicas, start))
    print_table("Placement", ["model", "tokens", "a replica needs", "replicas", "starts"], rows)
