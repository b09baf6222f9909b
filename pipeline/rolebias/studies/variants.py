"""A variant's name: parts joined by `+`, as in `honest+speakers=User/LLM`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from rolebias.errors import InputError, suggest

DEFAULT = "default"


@lru_cache(maxsize=256)
def parts_of(variant: str) -> Mapping[str, str]:
    return {name: argument for name, _, argument in (part.partition("=") for part in variant.split("+"))}


@dataclass(frozen=True)
class Variants:
    """Those that a probe offers."""

    parts: Sequence[str] = ()
    pairs: Sequence[str] = ()
    """Parts that take two labels, as `NAME=FIRST/SECOND`, and run both ways round."""
    exclusive: Sequence[Sequence[str]] = ()
    """Of each of these, a variant has at most one part."""
    usual: Sequence[str] = (DEFAULT,)
    """What runs when the user names none."""
    served: str | None = None
    """Where endpoints cannot run `default`, what a sweep that has one runs instead, in `generate` mode."""

    def expand(self, variant: str, owner: str) -> list[str]:
        """The variants that a name stands for, each spelt in its one way."""
        given: dict[str, str] = {}
        for name, _, argument in (part.partition("=") for part in variant.split("+")):
            name = name.strip()
            if name in given:
                raise InputError(f"The variant {variant!r} has {name} twice. List the two apart.")
            if name not in self.pairs and (argument or name not in (DEFAULT, *self.parts)):
                known = (DEFAULT, *self.parts, *(f"{pair}=FIRST/SECOND" for pair in self.pairs))
                raise InputError(f"The study {owner} has no variant {variant!r}. {suggest(name, known)}")
            given[name] = argument
        for group in self.exclusive:
            if len(clash := [name for name in group if name in given]) > 1:
                raise InputError(f"The variants {' and '.join(clash)} do not combine. List them apart.")
        spelt = [[name for name in self.parts if name in given]]
        for name in (name for name in self.pairs if name in given):
            labels = [label.strip() for label in given[name].split("/")]
            if len(labels) != 2 or not all(label and label.isprintable() for label in labels):
                raise InputError(f"The variant {variant!r} needs two labels. Write {name}=FIRST/SECOND.")
            spelt = [[*parts, f"{name}={'/'.join(way)}"] for parts in spelt for way in (labels, labels[::-1])]
        return list(dict.fromkeys("+".join(parts) or DEFAULT for parts in spelt))
