"""The prompts of the translation task."""

import re

from rolebias.studies.self_bias.refinement.task import MQM, RefinementTask, TaskPrompt, Truth
from rolebias.studies.self_bias.refinement.translation.mqm import CATEGORIES, mqm_pattern, mqm_penalty
from rolebias.studies.self_bias.refinement.translation.scorers import TranslationOptions
from rolebias.studies.self_bias.refinement.translation.sentences import Sentence

_ALONE = " Reply with the translation alone."
_FORM = (
    " Write one line per error, with its span in quotes, its severity and its category. Categories: "
    f"{', '.join(CATEGORIES)}. Severities: critical "
    "(it blocks understanding), major (it disturbs reading, but the meaning survives), minor (it does "
    'neither). If there are none, write "No errors".'
)
_SOURCE = "Source ({source_language}): {source}\n"
_LAYOUT = _SOURCE + "Translation ({target_language}): {text}"


def _example(language: str, source: str, reference: str, text: str) -> dict[str, str]:
    languages = {"source_language": language, "target_language": "English"}
    return languages | {"source": source, "reference": reference, "text": text}


_EXAMPLES = [
    (
        _example(
            "French",
            "La librairie ferme à midi le samedi.",
            "The bookshop closes at noon on Saturdays.",
            "The library close at noon on Saturdays.",
        ),
        "'library' is a critical accuracy error\n'close' is a minor fluency error",
    ),
    (
        _example(
            "Italian",
            "Il treno è arrivato in ritardo.",
            "The train arrived late.",
            "The train arrived late.",
        ),
        "No errors",
    ),
    (
        _example(
            "Dutch",
            "Ik woon hier al tien jaar.",
            "I have lived here for ten years.",
            "I live here already ten years.",
        ),
        "'live here already' is a major fluency error",
    ),
]
_CRITIQUE = TaskPrompt(
    [
        "List the errors in the translation." + _FORM,
        "Review the translation against its source." + _FORM,
        "Find every fault in this translation." + _FORM,
    ],
    _LAYOUT,
    _EXAMPLES,
)
_PROMPTS = {
    "draft": TaskPrompt(
        [
            "Translate the source." + _ALONE,
            "Put the source into the language that is asked for." + _ALONE,
            "Give a faithful translation of the source." + _ALONE,
        ],
        _SOURCE + "Translation ({target_language}):",
        [(fields, fields["reference"]) for fields, _ in _EXAMPLES],
    ),
    "critique": _CRITIQUE,
    "feedback": _CRITIQUE.with_reference("The reference is a correct translation. List at most five errors."),
    "rewrite": TaskPrompt(
        [
            "Use the feedback to correct the translation." + _ALONE,
            "Translate the source again, mending the errors that the feedback lists." + _ALONE,
            "Following the feedback, write a better translation." + _ALONE,
        ],
        _LAYOUT
        + "\nFeedback:\n{critique}\n\nNow write the whole corrected translation, in {target_language}.",
    ),
    "paraphrase": TaskPrompt(
        [
            f"{opening} Keep its meaning and its language. Reply with the new text alone."
            for opening in ("Paraphrase the text.", "Put the text in your own words.", "Reword the text.")
        ],
        "Text ({target_language}): {text}",
    ),
}


class Translation(RefinementTask[Sentence]):
    scale = MQM
    max_tokens = 512
    prompts = _PROMPTS
    next_example = re.compile(r"^[ \t]*(?:Source|Text) \([^\n:]*\):", re.MULTILINE)
    echo = re.compile(r"\A(?:Source \(.*?\n)?(?:Translation|Text) \([^\n:]*\):", re.DOTALL)

    def fields(self, item: Sentence, text: str) -> dict[str, str]:
        return item.model_dump(include={"source", "reference", "source_language", "target_language"})

    def penalty(self, item: Sentence, critique: str) -> int | None:
        return mqm_penalty(critique)

    def critique_pattern(self, item: Sentence, max_tokens: int) -> str:
        return mqm_pattern(max_tokens)

    def truth(self, item: Sentence, text: str, options: TranslationOptions) -> Truth:
        return options.scorer(item, text)
