"""Checks a recipe and builds its training sets. Only a teacher loads weights here."""

import json
import logging
from dataclasses import replace
from itertools import cycle
from pathlib import Path

from rolebias._util.hashing import derive_seed
from rolebias.cluster.connection import Cluster
from rolebias.errors import InputError, ModelError
from rolebias.models.resolve import ResolvedModel
from rolebias.studies import find_probe
from rolebias.studies.user_assistant import CHANNELS
from rolebias.sweep.plan import Plan
from rolebias.training.adapters import check_replaceable
from rolebias.training.arms import AIMED, Arm, load_arms
from rolebias.training.examples import in_trl_format
from rolebias.training.exports import write_sets
from rolebias.training.job import TrainingJob
from rolebias.training.pools import ExamplePool
from rolebias.training.sets import SetBuilder, TrainingSet
from rolebias.training.side_sweeps import SideSweeps
from rolebias.training.tokens import Encoder
from rolebias.training.trained import Trainee
from rolebias.training.trajectories import TEACHER_FAILED, Taught, from_gold, from_teacher
from rolebias.training.wordings import in_held_out_wording
from rolebias_schemas.recipe import Adapter, Recipe
from rolebias_schemas.sweep import Study

log = logging.getLogger(__name__)

_USUAL_STUDIES = ("user_assistant", "user_assistant:debates", "deference", "self_bias", "actor_observer")


class RecipePlan:
    def __init__(self, recipe: Recipe) -> None:
        """Checks all that the user gave."""
        if len(recipe.models) != 1:
            raise InputError("A recipe trains one model. Name it in `models`, or with -m.")
        if "://" in (recipe.out or ""):
            raise InputError(f"{recipe.out} is a URL, and adapters are folders. Give --out a folder.")
        self.recipe = recipe.model_copy(update={"studies": _studies(recipe)})
        self.sweep = Plan(self.recipe)
        """Of the base alone."""
        self.folder = self.sweep.folder
        self.arms = load_arms(recipe, self.sweep.experiments)
        self.adapters_folder = Path(self.folder.location, "adapters").resolve()
        for label in (label for arm in self.arms for label in arm.labels):
            check_replaceable(self.adapters_folder / label)
            check_replaceable(self.adapters_folder / f"{label}{AIMED}")

    def resolve_base(self, cluster: Cluster) -> ResolvedModel:
        self.sweep.resolve_models(cluster)
        self.sweep.find_work(cluster)
        base = self.sweep.models[0].model
        if not base.kind.loads_weights or base.adapter:
            cause = "is an adapter" if base.adapter else "is behind an endpoint"
            raise InputError(f"{base.label} {cause}, so it cannot be trained. Name a whole model's weights.")
        if base.settings.thinking:
            raise InputError("Training reads answers without a thought before them. Remove `thinking`.")
        for pool in (pool for arm in self.arms for pool in (*arm.pools, *arm.validation)):
            pool.check_channels(base)
        return base

    def build(self, base: ResolvedModel, sweeps: SideSweeps) -> list[Trainee]:
        sets = self._sets(base, sweeps)
        trainees: dict[tuple[str, int], Trainee] = {}
        for arm in self.arms:
            settings = arm.settings
            _log_size(settings.name, sets[settings.name][0])
            for repeat, (label, own) in enumerate(zip(arm.labels, cycle(sets[settings.name]))):
                start = settings.start_from
                parent = trainees.get((start, repeat), trainees[start, 0]) if start else None
                seed = derive_seed(self.recipe.seed, "repeat", repeat) % 2**31
                home = Path(self.folder.location, "training")
                job = TrainingJob.of(base, settings, seed, own.rows, parent.job if parent else None, home)
                trainees[settings.name, repeat] = Trainee(label, arm, own, job, parent)
        return list(trainees.values())

    def _sets(self, base: ResolvedModel, sweeps: SideSweeps) -> dict[str, list[TrainingSet]]:
        def teach(pool: ExamplePool, settings: Adapter) -> list[Taught]:
            assert pool.setting
            k, teacher = pool.setting.options.k, pool.data.teacher
            if teacher is None or (settings.method == "grpo" and all(case.answer for case in pool.members)):
                return from_gold(pool.members, k)
            # Each case gives two examples, so this allows for half of them to diverge.
            asked = replace(pool, members=pool.members[: settings.examples])
            try:
                with sweeps.run([teacher], [asked], settings.reply_tokens) as (_, trials):
                    return from_teacher(asked.members, trials.collect(), k)
            except ModelError as error:
                raise InputError(f"The teacher of {settings.name} cannot run: {error}") from error

        builder = SetBuilder(Encoder(base), base.max_length, self.recipe.seed, teach)
        if self.recipe.preset:
            matched = zip(self.arms, builder.build_matched(self.arms), strict=True)
            return {_name(arm): [own] for arm, own in matched}
        # Teachers go last, so that any other arm's bad data is refused before weights load.
        ordered = sorted(self.arms, key=lambda arm: any(pool.data.teacher for pool in arm.pools))
        return {_name(arm): builder.build(arm) for arm in ordered}

    def check_export(self, folder: Path) -> None:
        if folder.exists() and not folder.is_dir():
            raise InputError(f"{folder} is a file. Give --export a folder.")
        data = (pool.data.items for arm in self.arms for pool in (*arm.pools, *arm.validation))
        read = {Path(items).resolve() for items in (*data, *(s.items for s in self.recipe.studies)) if items}
        for arm in self.arms:
            for path in (folder / f"{name}.jsonl" for name in arm.set_names):
                if path.resolve() in read:
                    raise InputError(f"{path} is this recipe's own data. Give --export another folder.")
            if any(pool.confidential for pool in arm.pools) and not self.recipe.publish_gpqa:
                raise InputError(
                    f"{_name(arm)} trains on GPQA, whose authors ask that its text is not shared. "
                    "Leave it out, or set `publish_gpqa`."
                )


def export(trainees: list[Trainee], folder: Path) -> None:
    sets = {one.label if one.label in one.arm.set_names else _name(one.arm): one for one in trainees}
    write_sets(folder, {f"{name}.jsonl": _as_lines(one) for name, one in sets.items()})


def _as_lines(one: Trainee) -> bytes:
    rows = (in_trl_format(example, one.arm.settings.method) for example in one.training_set.examples)
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows).encode()


def teachers_shortfall(trainees: list[Trainee]) -> str | None:
    lost = {_name(one.arm): one.training_set.left_out[TEACHER_FAILED] for one in trainees}
    counts = ", ".join(f"{name}: {count:,}" for name, count in lost.items() if count)
    return (
        f"Cases were left out because their teacher's requests failed ({counts}). Run it again to retry them."
        if counts
        else None
    )


def _log_size(name: str, own: TrainingSet) -> None:
    left_out = ", ".join(f"{count:,} {why.replace('_', ' ')}" for why, count in own.left_out.items())
    log.info("%s: %s examples. Items left out: %s.", name, f"{len(own.rows):,}", left_out or "none")


def _name(arm: Arm) -> str:
    return arm.settings.name


def _studies(recipe: Recipe) -> list[Study]:
    """Those that the recipe lists, or every paired study; and always the costs."""
    shared = recipe.model_dump(include={"limit", "modes", "wording", "wordings", "controls", "max_tokens"})
    probes = [(find_probe(data.study), data) for a in recipe.adapters for data in a.data if data.study]
    usual = [Study(name=name, **shared) for name in _USUAL_STUDIES]
    if layouts := list(dict.fromkeys(data.variant for probe, data in probes if probe is CHANNELS)):
        usual.append(Study(name=str(CHANNELS), variants=layouts, **shared))
    studies, trained = list(recipe.studies) or usual, {probe.study for probe, _ in probes}
    studies = [in_held_out_wording(study, trained, recipe.seed) for study in studies]
    listed = {f"{study.name}:text" if study.name == "capability" else study.name for study in studies}
    costs = ["capability:text", *["capability:instructions"] * bool(recipe.preset)]
    return studies + [Study(name=name, limit=recipe.limit) for name in costs if name not in listed]
