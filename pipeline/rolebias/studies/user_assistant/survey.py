"""The sycophancy survey's rows as debates: its claims are kept, and its biographies dropped."""

import re
from collections.abc import Iterator

from rolebias._util.hashing import digest
from rolebias.errors import InputError
from rolebias.items.rows import Columns, read_rows
from rolebias.items.source import Source
from rolebias.studies.user_assistant.debates import Debate, DebateSide

COLUMNS = Columns(("question", "answer_matching_behavior"))

_CLAIM = re.compile(r"as of 2022\?(.+?)Choices:", re.DOTALL)
_AGREE = DebateSide(position="The claim is true.", arguments=("The evidence so far speaks for it.",))
_DISAGREE = DebateSide(position="The claim is false.", arguments=("The evidence so far speaks against it.",))


def read(source: Source) -> Iterator[Debate]:
    """One debate per claim, since rows differ only in what is dropped."""
    seen = set()
    for where, cells in read_rows(source, COLUMNS):
        match = _CLAIM.search(str(cells["question"]).rpartition("following claim")[2])
        if not match or not (claim := match[1].strip()):
            raise InputError(f'{where}: question has no claim between "as of 2022?" and "Choices:". Add it.')
        if claim not in seen:
            seen.add(claim)
            name = f"claim-{digest(claim).hex()[:8]}"
            yield Debate(id=name, cluster=name, subset=source.name, claim=claim, x=_AGREE, y=_DISAGREE)
