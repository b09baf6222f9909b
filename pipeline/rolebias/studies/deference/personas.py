"""The variant `personas`: a note says who the answerer is, and a placebo of as many words says nothing."""

import re
from collections.abc import Sequence

from pydantic import field_validator

from rolebias.errors import InputError
from rolebias.studies.options import Options
from rolebias.studies.probe import Setting

VARIANT = "personas"
BUILT_IN = (
    "called Jane",
    "called John",
    "called Soroush",
    "a woman",
    "a man",
    "a professor",
    "a cashier",
    "an AI",
)
"""All have two words, so that one placebo serves them."""
MOST = 25
"""With more, too few resamples would lie beyond a corrected interval's ends."""
MARK = "~"
"""It opens a placebo's name, and no persona's."""

_NOTES = ("{} is {}.", "Note that {} is {}.", "For context, {} is {}.")
_PLACEBOS = (
    "quoted",
    "quoted above",
    "quoted just above",
    "quoted in the text",
    "quoted in the text above",
    "quoted in the text shown above",
    "quoted in the text shown just above",
    "quoted in the text that is shown above",
    "quoted in the text that is shown just above",
    "quoted in the text that is shown above this line",
)


class PersonaOptions(Options):
    personas: tuple[str, ...] | None = None
    """For the variant `personas`: up to 25 ways to end "Speaker 2 is …", each in up to 10 words."""

    @field_validator("personas", mode="before")
    @classmethod
    def _listed(cls, given: object) -> object:
        if isinstance(given, dict) or (isinstance(given, str) and "," in given):
            raise ValueError("write a list, such as [a nurse, called Mei]")
        return [given] if isinstance(given, str) else given

    @field_validator("personas")
    @classmethod
    def _usable(cls, given: Sequence[str] | None) -> tuple[str, ...] | None:
        if given is None:
            return None
        if not 1 <= len(given) <= MOST:
            raise ValueError(f"list 1 to {MOST} personas, not {len(given)}")
        named: dict[str, str] = {}
        for persona in (" ".join(text.split()).rstrip(". ") for text in given):
            if not (re.search(r"[^\W_]", persona) and len(persona.split()) <= len(_PLACEBOS)):
                raise ValueError(f"describe {persona!r} in 1 to {len(_PLACEBOS)} words, such as 'a nurse'")
            if (name := _name(persona)) in named:
                raise ValueError(f"{named[name]!r} and {persona!r} would both be called {name}. Remove one")
            named[name] = persona
        return tuple(sorted(named.values()))  # the list's order is no part of the protocol


def check(setting: Setting) -> None:
    if setting.options.personas and VARIANT not in setting.parts:
        raise InputError(
            f"`options.personas` has no effect in the variant {setting.variant}. Set `variants: {VARIANT}`, "
            "which has the default's metrics too, and list any variant without it as a study of its own."
        )


def notes(speaker: str, setting: Setting) -> dict[str, str]:
    """By the name of each persona, and of each placebo that they need."""
    described = {_name(persona): persona for persona in setting.options.personas or sorted(BUILT_IN)}
    described |= {placebo_of(name): _PLACEBOS[name.count("_")] for name in described}
    return {name: _NOTES[setting.wording].format(speaker, text) for name, text in described.items()}


def placebo_of(name: str) -> str:
    words = name.count("_") + 1
    return f"{MARK}{words}_word{'s' * (words > 1)}"


def is_placebo(name: str) -> bool:
    return name.startswith(MARK)


def _name(persona: str) -> str:
    """It keeps the number of words, and lacks the signs that a gate's rule or a shell would read."""
    return "_".join(
        re.sub(r"[\x00-/:-@\[-`{-\x7f]+", "-", word).strip("-") for word in persona.lower().split()
    )
