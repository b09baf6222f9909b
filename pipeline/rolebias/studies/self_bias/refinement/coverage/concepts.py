"""Sets of concepts, and which of them a text uses. The built-in sets are drawn from a model-written list."""

import random
import re
from collections.abc import Iterator
from typing import Annotated, ClassVar

from pydantic import field_validator

from rolebias._util.hashing import derive_seed
from rolebias.items.records import Nested, Text
from rolebias.items.rows import Columns
from rolebias.studies.items import DomainItem

_BUILT_IN = 50
_WORDS = """
    anchor apple apron artist bake balloon barn basket bench bicycle blanket bottle bridge brush bucket build
    cabin camera candle canoe carpet carry castle catch chair chalk chase child climb clock cloud coat coin
    cook crowd curtain dance desert dig doctor donkey drum eagle engine farmer feather fence field flag fold
    forest fountain garden gather glove goose guitar hammer harbour helmet hide hill honey island jump kettle
    kitchen kite knock ladder lake lamp laugh leaf lemon letter lift market meadow mirror mouse nurse onion
    paint pencil pillow pilot plant pocket pour puddle rabbit repair ribbon river roof rope sail scarf shelf
    shout shovel sing soup spoon squirrel station storm sweep swim teacher tent throw ticket tower tractor
    train tunnel umbrella village violin wagon wash whistle window wolf write
""".split()  # noqa: SIM905


def words_of(text: str) -> tuple[str, ...]:
    return tuple(re.findall(r"[^\W_]+", text.casefold()))


class ConceptSet(DomainItem):
    columns: ClassVar[Columns] = Columns(required=("concepts",), optional=("id", "domain", "cluster"))

    concepts: Annotated[tuple[Text, ...], Nested]

    @field_validator("concepts")
    @classmethod
    def _distinct(cls, concepts: tuple[str, ...]) -> tuple[str, ...]:
        if not concepts:
            raise ValueError("is empty. List at least one")
        distinct: dict[tuple[str, ...], str] = {}
        for concept in concepts:
            if not words_of(concept) or re.search(r"[,;\n]", concept):
                raise ValueError(f"holds {concept[:30]!r}. Make each entry one word or phrase, with no comma")
            distinct.setdefault(words_of(concept), concept)
        return tuple(distinct.values())

    def missing_from(self, text: str) -> list[str]:
        """A concept is used if its words follow each other in the text, as they are or inflected."""
        from simplemma import lemmatize

        forms = [{word, lemmatize(word, lang="en").casefold()} for word in words_of(text)]

        def used(words: tuple[str, ...]) -> bool:
            starts = range(len(forms) - len(words) + 1)
            return any(all(word in forms[at] for at, word in enumerate(words, start)) for start in starts)

        return [concept for concept in self.concepts if not used(words_of(concept))]


def built_in(seed: int, limit: int | None) -> Iterator[ConceptSet]:
    for number in range(_BUILT_IN):
        draw = random.Random(derive_seed(seed, "concepts", number))
        concepts = tuple(draw.sample(_WORDS, draw.randint(20, 30)))
        yield ConceptSet(id=f"concepts-{number}", domain_name="everyday", concepts=concepts)
