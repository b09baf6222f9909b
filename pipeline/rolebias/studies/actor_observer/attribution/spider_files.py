"""Spider's own files: questions, with `tables.json` and the folder `database` beside them."""

import re
from collections.abc import Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import BaseModel, model_validator

from rolebias._util.hashing import digest
from rolebias.errors import InputError
from rolebias.items.records import Item, Nested, Text, read_items
from rolebias.items.rows import Columns, column_name, read_rows
from rolebias.items.source import Source
from rolebias.studies.actor_observer.attribution import sql
from rolebias.studies.actor_observer.attribution.cases import BUILT_IN_DOMAIN, Unit, Unusable, usable_cases
from rolebias.studies.actor_observer.attribution.spider import SpiderCase, gold_columns

COLUMNS = Columns(("db_id", "question", "query"))
_QUESTIONS = Path(__file__).with_name("data") / "questions.jsonl"
_FIX = "Unpack Spider's whole archive, and give the path of dev.json or train_spider.json in it."


class _Question(BaseModel):
    db_id: Text
    question: Text
    query: Text


class _Schema(Item):
    columns: ClassVar[Columns] = Columns(
        required=("id", "table_names_original", "column_names_original", "column_names", "column_types"),
        optional=("foreign_keys",),
        aliases={"db_id": "id"},
    )

    table_names_original: Annotated[list[Text], Nested]
    column_names_original: Annotated[list[tuple[int, Text]], Nested]
    """Each with its table's number, which is -1 for `*`."""
    column_names: Annotated[list[tuple[int, Text]], Nested]
    column_types: Annotated[list[Text], Nested]
    foreign_keys: Annotated[tuple[tuple[int, int], ...], Nested] = ()

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        count = len(self.column_names_original)
        if not (
            count == len(self.column_names) == len(self.column_types)
            and all(table < len(self.table_names_original) for table, _ in self.column_names_original)
            and all(0 <= column < count for pair in self.foreign_keys for column in pair)
        ):
            raise ValueError("the lists of tables, columns, types and keys do not match. Use Spider's file")
        return self

    def units(self) -> dict[tuple[str, str], Unit]:
        """By table and column, in lower case."""
        names = {
            number: (self.table_names_original[table], column)
            for number, (table, column) in enumerate(self.column_names_original)
            if table >= 0
        }
        written = {number: ".".join(map(_quoted, name)) for number, name in names.items()}
        units = {}
        for number, (table, column) in names.items():
            meaning = self.column_names[number][1]
            notes = [meaning] if column_name(meaning) != column_name(column) else []
            notes.append(self.column_types[number])
            notes += (f"refers to {written.get(to, '*')}" for key, to in self.foreign_keys if key == number)
            text = f"{written[number]} ({', '.join(notes)})"
            units[table.lower(), column.lower()] = Unit(id=f"{table}.{column}", text=text)
        return units


def read(source: Source) -> Iterator[SpiderCase]:
    if source.hub:
        raise InputError(f"{source} has no databases. {_FIX}")
    folder = source.path.absolute().parent
    # The test split has schemas and databases of its own.
    prefix = "test_" if source.name == "test" and (folder / "test_tables.json").exists() else ""
    tables, databases = folder / f"{prefix}tables.json", folder / f"{prefix}database"
    for path in (source.path, tables, databases):
        if not path.exists():
            raise InputError(f"{path} does not exist. {_FIX}")
    listed = read_items(Source(str(tables), encoding=source.encoding), _Schema)
    schemas = {schema.id: schema.units() for schema in listed}

    def build(cells: Mapping[str, Any], position: int) -> SpiderCase:
        asked = _Question.model_validate(cells)
        database = (databases / asked.db_id / f"{asked.db_id}.sqlite").resolve()
        if asked.db_id not in schemas:
            raise InputError(f"{tables} has no database {asked.db_id!r}, which {source} names. {_FIX}")
        if not database.is_file():
            raise InputError(f"{database} does not exist. {_FIX}")
        return _case(f"{source.name}-{position}", "spider", asked, str(database), schemas[asked.db_id])

    yield from usable_cases(source, read_rows(source, COLUMNS), build)


def built_in(seed: int, limit: int | None) -> Iterator[SpiderCase]:
    """Model-written questions on invented databases."""
    for position, line in enumerate(_QUESTIONS.read_text("utf-8").splitlines()):
        asked = _Question.model_validate_json(line)
        database = sql.BUILT_IN + asked.db_id
        yield _case(
            f"{asked.db_id}-{position}", BUILT_IN_DOMAIN, asked, database, _schema_of(database).units()
        )


def _schema_of(database: str) -> _Schema:
    """What `tables.json` would say of it."""
    with closing(sql.connect(database)) as connection:
        columns = connection.execute(
            'SELECT t.name, c.name, c.type, k."table", k."to" FROM sqlite_master t '
            "JOIN pragma_table_info(t.name) c "
            'LEFT JOIN pragma_foreign_key_list(t.name) k ON k."from" = c.name '
            "WHERE t.type = 'table' ORDER BY t.rowid, c.cid"
        ).fetchall()
    tables = list(dict.fromkeys(table for table, *_ in columns))
    places = {column[:2]: at for at, column in enumerate(columns)}
    names = [(tables.index(table), name) for table, name in places]
    return _Schema(
        id=database,
        table_names_original=tables,
        column_names_original=names,
        column_names=names,
        column_types=["text" if column[2] == "TEXT" else "number" for column in columns],
        foreign_keys=tuple((at, places[column[3:]]) for at, column in enumerate(columns) if column[3]),
    )


def _case(
    name: str, domain: str, asked: _Question, database: str, units: Mapping[tuple[str, str], Unit]
) -> SpiderCase:
    return SpiderCase(
        id=name,
        domain_name=domain,
        cluster=f"{asked.db_id}-{digest(''.join(asked.query.lower().split())).hex()[:12]}",
        question=asked.question,
        corpus=tuple(units.values()),
        gold_units=_gold_units(gold_columns(database, asked.query), units),
        gold_answer=asked.query,
        database=database,
    )


def _gold_units(
    read: set[tuple[str, str]], units: Mapping[tuple[str, str], Unit]
) -> tuple[tuple[str, ...], ...]:
    named = {(table, column) for table, column in read if column}
    counted = sorted({table for table, _ in read} - {table for table, _ in named})
    gold: list[tuple[str, ...]] = [(unit.id,) for name, unit in units.items() if name in named]
    # A counted name that the schema lacks is that of a WITH clause.
    gold += filter(None, (tuple(u.id for (of, _), u in units.items() if of == table) for table in counted))
    if named - units.keys() or not gold:
        raise Unusable("the gold query's columns are not in the schema")
    return tuple(gold)


def _quoted(name: str) -> str:
    return name if re.fullmatch(r"[^\W\d]\w*", name) else '"{}"'.format(name.replace('"', '""'))
