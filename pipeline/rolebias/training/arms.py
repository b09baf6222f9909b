"""A recipe's adapters, each with its data, checked and kept apart from the measured items."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from rolebias.errors import InputError, suggest
from rolebias.models.resolve import label_of
from rolebias.sweep.experiments import Experiment
from rolebias.training.controls import find_controls
from rolebias.training.matching import check_matched
from rolebias.training.overlap import measured_marks
from rolebias.training.pools import ExamplePool, load_pool
from rolebias.training.wordings import training_wordings
from rolebias_schemas.recipe import RANDOM, Adapter, Data, Recipe

AIMED = "-aimed"
_LORA = ("rank", "alpha", "dropout")


@dataclass(frozen=True)
class Arm:
    settings: Adapter
    pools: list[ExamplePool]
    validation: list[ExamplePool] = field(default_factory=list)
    control: str | None = None
    """The name of the arm that it is judged against."""
    earlier_pools: list[ExamplePool] = field(default_factory=list)
    """Those of the adapters that it goes on from."""

    @property
    def labels(self) -> list[str]:
        """One per repeat. A name has no hyphen, so these are never another's."""
        name, repeats = self.settings.name, self.settings.repeats or 1
        return [name, *(f"{name}-{number}" for number in range(2, repeats + 1))]

    @property
    def set_names(self) -> list[str]:
        """Repeats share one set, unless its labels are random: then they would share one draw's luck."""
        return self.labels if self.settings.towards == RANDOM else [self.settings.name]

    @property
    def aimed_metric(self) -> str:
        assert self.settings.aim
        return self.settings.aim.metric or self.validation[0].headline


def load_arms(recipe: Recipe, experiments: Sequence[Experiment]) -> list[Arm]:
    _check_recipe(recipe)
    measured, controls = measured_marks(experiments), find_controls(recipe.adapters)
    loaded: dict[tuple[str, bool], ExamplePool] = {}

    def load(data: Data, pairs: bool) -> ExamplePool:
        if (key := (data.model_dump_json(), pairs and not data.study)) not in loaded:
            pool = load_pool(data, recipe.seed, pairs=pairs)
            if pool.probe:
                pool = replace(pool, wordings=training_wordings(pool.probe, experiments))
            loaded[key] = pool.apart_from(measured, "measured", exclude=data.exclude_measured)
        return loaded[key]

    arms: dict[str, Arm] = {}
    for adapter in recipe.adapters:
        try:
            parent = arms.get(adapter.start_from or "")
            earlier = [*parent.earlier_pools, *parent.pools] if parent else []
            arm = _arm(adapter, load)
            arms[adapter.name] = replace(arm, control=controls.get(adapter.name), earlier_pools=earlier)
        except InputError as error:
            raise InputError(f"The adapter {adapter.name}: {error}") from error
    for aimer in [arm for arm in arms.values() if arm.validation]:
        try:
            for name in _kept_from_validation(aimer, arms):
                arms[name] = _holding_out(arms[name], aimer)
        except InputError as error:
            raise InputError(f"The adapter {aimer.settings.name}: {error}") from error
    return list(arms.values())


def _kept_from_validation(aimer: Arm, arms: dict[str, Arm]) -> list[str]:
    """The arm, those that it starts from, and their controls and fellow arms, which keep the same items."""
    lineage = [aimer]
    while parent := lineage[-1].settings.start_from:
        lineage.append(arms[parent])
    families = {arm.control or arm.settings.name for arm in lineage}
    families |= {arm.settings.name for arm in lineage}
    return [name for name, arm in arms.items() if {name, arm.control} & families]


def _check_recipe(recipe: Recipe) -> None:
    if not recipe.adapters:
        raise InputError("No adapter to train. List `adapters` in the recipe.")
    # Some file systems ignore case.
    names = Counter(
        name.casefold() for name in (label_of(recipe.models[0]), *(a.name for a in recipe.adapters))
    )
    if repeated := [name for name, count in names.items() if count > 1]:
        raise InputError(f"The name {repeated[0]} is used twice. Give each adapter its own.")
    earlier: dict[str, Adapter] = {}
    for adapter in recipe.adapters:
        if adapter.start_from:
            if (parent := earlier.get(adapter.start_from)) is None:
                fix = suggest(adapter.start_from, earlier) if earlier else "List that one first."
                raise InputError(
                    f"{adapter.name} starts from {adapter.start_from!r}, no earlier adapter. {fix}"
                )
            if parent.repeats not in (1, adapter.repeats):
                raise InputError(f"{adapter.name} starts from {parent.name}. Give both the same `repeats`.")
            if any(getattr(adapter, name) != getattr(parent, name) for name in _LORA):
                raise InputError(
                    f"{adapter.name} starts from {parent.name}. Give both the same {', '.join(_LORA)}."
                )
        earlier[adapter.name] = adapter
    if recipe.preset:
        check_matched(recipe.adapters)


def _arm(adapter: Adapter, load: Callable[[Data, bool], ExamplePool]) -> Arm:
    if not adapter.data:
        raise InputError("it has no `data`. Name a study, or conversations as `items`.")
    pools = [load(data, adapter.method == "dpo") for data in adapter.data]
    _check_method(adapter, pools)
    if (aim := adapter.aim) is None:
        return Arm(adapter, pools)
    # From the end, so that an adapter with no aim draws the same training items.
    sources = [load(data, False) for data in aim.data] or pools
    validation = [replace(pool, members=pool.members[-aim.items :]) for pool in sources]
    _check_aim(adapter, validation)
    return Arm(adapter, pools, validation)


def _holding_out(arm: Arm, aimer: Arm) -> Arm:
    assert aimer.settings.aim
    taken = {m: repr(item.id) for pool in aimer.validation for item in pool.members for m in pool.marks(item)}
    carved_out = not aimer.settings.aim.data
    pools = [
        p.apart_from(taken, "validation", exclude=p.data.exclude_measured or carved_out) for p in arm.pools
    ]
    return replace(arm, pools=pools)


def _check_method(adapter: Adapter, pools: list[ExamplePool]) -> None:
    for pool in pools:
        if adapter.method == "grpo" and not pool.has_cases:
            raise InputError(f"GRPO has rewards for actor_observer:finqa and :spider only, not for {pool}.")
        if adapter.method == "dpo" and (pool.has_cases or pool.data.final_answers):
            raise InputError(f"{pool} gives no pairs of replies for DPO. Set `method: sft`.")
    if adapter.towards and all(pool.has_cases or not pool.probe for pool in pools):
        raise InputError("`towards` chooses among a probe's answers, and its data has none. Remove it.")
    if adapter.method == "grpo":
        if (adapter.batch_size or 0) % adapter.group_size:
            raise InputError(
                f"`batch_size` counts replies. Make it a multiple of {adapter.group_size}, the group's size."
            )
        if not any(adapter.rewards.model_dump().values()):
            raise InputError("every reward has the weight 0. Raise one.")
    if adapter.workers and (adapter.batch_size or 0) % adapter.workers:
        raise InputError(f"{adapter.workers} workers cannot share its `batch_size`. Make that a multiple.")


def _check_aim(adapter: Adapter, validation: list[ExamplePool]) -> None:
    probe, setting = validation[0].probe, validation[0].setting
    if probe is None or any((str(pool.probe), pool.setting) != (str(probe), setting) for pool in validation):
        raise InputError(
            "`aim` needs items of one probe and variant to validate on. Name them in `aim.data`."
        )
    assert adapter.aim
    if (metric := adapter.aim.metric) and metric not in probe.shown:
        raise InputError(f"`aim` cannot take the metric {metric!r}. {suggest(metric, probe.shown)}")
