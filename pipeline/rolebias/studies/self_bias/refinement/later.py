"""The most that an item can ask after its first round."""

from collections.abc import Iterator
from typing import Any

from rolebias.exchange import SUBJECT, Generate
from rolebias.studies.items import StudyItem
from rolebias.studies.probe import Later, Setting
from rolebias.studies.self_bias.refinement import ratings
from rolebias.studies.self_bias.refinement.protocol import reviewers
from rolebias.studies.self_bias.refinement.task import CheckedTask, RefinementTask
from rolebias.studies.self_bias.refinement.work import Cell, Work

_ANY = Cell("", 0)


def later(task: RefinementTask[Any], item: StudyItem, setting: Setting) -> Iterator[Later]:
    work, options, method = Work(task, item, setting), setting.options, setting.variant
    given = work.item.translation if method == "paraphrase" else None
    text = given or "."  # a text that has every fault gets the longest reference and exact critique

    def asking(prompt: str, part: str = SUBJECT, **fields: str) -> Generate:
        return work.request(work.messages(prompt, text, **fields), _ANY, part)

    reply = asking("draft").max_tokens
    if method == "best_of_k":
        judged, kept = options.k, (options.k - 1).bit_length() + 1
    elif method == "self_consistency":
        judged, kept = 0, len(options.votes)
    elif method == "paraphrase":
        judged = kept = 2
        yield Later([asking("paraphrase")], int(not given), [reply])
    else:
        judged = kept = options.rounds + 1
        critique = ""
        if "checker" in setting.parts:
            assert isinstance(task, CheckedTask)
            judged, critique = 0, task.exact_critique(item, text)
        yield Later([asking("draft"), asking("rewrite", critique=critique)], options.rounds, [reply, reply])

    steering = asking("feedback", "teacher") if "teacher" in setting.parts else asking("critique")
    yield Later([steering], judged, [reply])
    for part in reviewers(setting).values():
        yield Later([asking("critique", part)], kept, [reply])
    if "judge" in setting.other_parts:
        yield Later([ratings.request_for(work, text, _ANY)], kept, [reply])
