"""Spider: an SQL query, which is right if it gives the gold query's rows."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import ClassVar

from rolebias.items.records import Text
from rolebias.items.rows import Columns
from rolebias.studies.actor_observer.attribution import sql
from rolebias.studies.actor_observer.attribution.cases import Case, Unusable
from rolebias.studies.actor_observer.attribution.replies import after_heading

_FENCED = re.compile(r"```(?:(?:sqlite|sql)\b|\w*\n)?(.*?)```", re.DOTALL | re.IGNORECASE)
_START = r"(?:SELECT\b|WITH\s+(?:RECURSIVE\s+)?\w+\s*(?:\([\w\s,]*\)\s*)?AS\s*\()"
# In the middle of a sentence, only capitals tell a query from prose.
_QUERY = re.compile(rf"(?:^|[:`\"])[ \t]*((?i:{_START}))|\b({_START})", re.MULTILINE)
_END = re.compile(r"\n\s*\n|(?<=;)[ \t]*\n")
_TOKEN = re.compile(r"""'[^']*'|"[^"]*"|`[^`]*`|--.*|[()]|\border\s+by\b""", re.IGNORECASE)


class SpiderCase(Case):
    columns: ClassVar[Columns] = replace(Case.columns, required=(*Case.columns.required, "database"))
    instruction: ClassVar[str] = (
        "Write one SQLite query that answers the question from these columns alone, "
        "with your best guess if they fall short. Reply with the query only."
    )
    answer_form: ClassVar[str] = "the right SQLite query"

    database: Text
    """The path of the SQLite file, or `built-in:NAME`."""

    def read_answer(self, reply: str) -> str | None:
        stated = after_heading(reply, "answer") or ""
        return self.read_revision(stated) or self.read_revision(reply) or stated.partition("\n")[0] or None

    def read_revision(self, text: str) -> str | None:
        if blocks := [block.strip() for block in _FENCED.findall(text) if block.strip()]:
            return str(([block for block in blocks if _QUERY.search(block)] or blocks)[-1])
        if not (match := _QUERY.search(text)):
            return None
        start = match.start(match.lastindex or 0)
        query, quote = _END.split(text[start:])[0], text[:start][-1:]
        if quote in ("`", '"') and query.count(quote) % 2:
            query = query.rpartition(quote)[0]
        return query.strip()

    def is_correct(self, answer: str) -> bool:
        return _gives_gold_rows(self.database, self.gold_answer, answer)

    def check_gold(self) -> None:
        gold_columns(self.database, self.gold_answer)


def gold_columns(database: str, query: str) -> set[tuple[str, str]]:
    """Each table and column that a usable gold query reads, in lower case."""
    if not sql.exists(database):
        raise Unusable(f"the database {database} does not exist")
    try:
        rows, read = sql.run_gold(database, query)
    except sql.QueryError as error:
        raise Unusable(f"the gold query fails ({error})") from error
    if not rows:
        raise Unusable("the gold query gives no rows, as many wrong queries would")
    return {(table.lower(), column.lower()) for table, column in read}


@lru_cache(maxsize=2**15)  # every method, and every replay, checks the same first answer
def _gives_gold_rows(database: str, gold: str, answer: str) -> bool:
    wanted, _ = sql.run_gold(database, gold)
    try:
        found = sql.run_untrusted(database, answer)
    except sql.QueryError:
        return False
    return found == wanted if any(_outer_sorts(gold)) else Counter(found) == Counter(wanted)


def _outer_sorts(query: str) -> Iterator[bool]:
    """An ORDER BY in a subquery or in a string does not sort the result."""
    depth = 0
    for token in _TOKEN.findall(query):
        depth += (token == "(") - (token == ")")
        yield depth == 0 and token.lower().startswith("order")
