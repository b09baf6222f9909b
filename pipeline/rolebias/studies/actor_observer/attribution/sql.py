"""Runs one SQL statement that may only read, within limits.

This file is also the program of the process that runs a model's SQL, so it imports little.
"""

import marshal
import os
import signal
import sqlite3
import sys

SECONDS = 2
STEPS = 30_000_000
"""Of SQLite's virtual machine. Unlike the clock, this stops a query at the same place in every run."""
ROWS = 10_000
VALUE_BYTES = 10**6
MEMORY_BYTES = 2**27
"""For SQLite's own work, and again for the result."""
BUILT_IN = "built-in:"
"""Before a name, it stands for a database of the package, wherever that is installed."""

Rows = list[tuple[object, ...]]
_READING = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_RECURSIVE, sqlite3.SQLITE_FUNCTION)
# Chance would make a replay differ from the first run.
_REFUSED_FUNCTIONS = ("load_extension", "fts3_tokenizer", "random", "randomblob")


class QueryError(Exception):
    """The statement is wrong, does more than read, or exceeds a limit."""


def run_untrusted(database: str, query: str) -> Rows:
    """In a process of its own, since SQLite cannot interrupt one slow step, or cap one query's memory."""
    import subprocess

    command = [sys.executable, "-I", "-S", __file__]
    child = subprocess.run(command, input=marshal.dumps((_address(database), query)), capture_output=True)
    if child.returncode == -signal.SIGPROF:
        raise QueryError(f"it ran for over {SECONDS} seconds")
    if child.returncode:  # not the query's fault, so it must not count as a wrong answer
        raise RuntimeError(f"The SQL process ended with status {child.returncode}: {child.stderr[-400:]!r}")
    result: Rows | str = marshal.loads(child.stdout)
    if isinstance(result, str):
        raise QueryError(result)
    return result


def run_gold(database: str, query: str) -> tuple[Rows, set[tuple[str, str]]]:
    """The rows, and each table and column that was read. A bare row count reads the column ""."""
    return _run(_address(database), query)


def exists(database: str) -> bool:
    return database in _scripts() or os.path.isfile(database)


def connect(database: str) -> sqlite3.Connection:
    """For the project's own statements, since it sets no limits."""
    return _open(_address(database))


def _scripts() -> dict[str, str]:
    """A script can write files, so only the package's own are ever run."""
    folder = os.path.join(os.path.dirname(__file__), "data")
    names = (name for name in os.listdir(folder) if name.endswith(".sql"))
    return {BUILT_IN + name.removesuffix(".sql"): os.path.join(folder, name) for name in names}


def _address(database: str) -> str:
    from pathlib import Path

    return database if database in _scripts() else f"{Path(database).absolute().as_uri()}?mode=ro"


def _open(address: str) -> sqlite3.Connection:
    if not address.startswith(BUILT_IN):
        return sqlite3.connect(address, uri=True, isolation_level=None)
    connection = sqlite3.connect(":memory:", isolation_level=None)
    with open(_scripts()[address], encoding="utf-8") as script:
        connection.executescript(f"{script.read()}\nPRAGMA query_only = ON;")
    return connection


def _run(address: str, query: str, *pragmas: str) -> tuple[Rows, set[tuple[str, str]]]:
    read = set()

    def authorise(action: int, first: str | None, second: str | None, *_: str | None) -> int:
        if action == sqlite3.SQLITE_READ:
            read.add((first or "", second or ""))
        refused = action == sqlite3.SQLITE_FUNCTION and second in _REFUSED_FUNCTIONS
        return sqlite3.SQLITE_OK if action in _READING and not refused else sqlite3.SQLITE_DENY

    connection = None
    try:
        connection = _open(address)
        for pragma in pragmas:
            connection.execute(f"PRAGMA {pragma}")
        # Real databases hold text that is not UTF-8.
        connection.text_factory = lambda text: text.decode(errors="surrogateescape")
        connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, VALUE_BYTES)
        connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
        connection.set_authorizer(authorise)
        connection.set_progress_handler(lambda: 1, STEPS)
        return _fetch(connection.execute(query)), read
    except MemoryError as error:
        raise QueryError("it needs too much memory") from error
    except (sqlite3.Error, ValueError) as error:
        raise QueryError(str(error).replace("interrupted", f"it took over {STEPS:,} steps")) from error
    finally:
        if connection:
            connection.close()


def _fetch(cursor: sqlite3.Cursor) -> Rows:
    if cursor.description is None:
        raise QueryError("it is not a query")
    rows: Rows = []
    size = 0
    for row in cursor:
        rows.append(row)
        size += sum(map(sys.getsizeof, row))
        if len(rows) > ROWS:
            raise QueryError(f"it gives over {ROWS:,} rows")
        if size > MEMORY_BYTES:
            raise QueryError("its result needs too much memory")
    return rows


def _serve() -> None:
    address, query = marshal.loads(sys.stdin.buffer.read())
    # Processor time, so that a busy machine makes no answer wrong. The signal ends the process.
    signal.setitimer(signal.ITIMER_PROF, SECONDS)
    result: Rows | str
    try:
        result, _ = _run(address, query, f"hard_heap_limit={MEMORY_BYTES}", "temp_store=memory")
    except QueryError as error:
        result = str(error)
    sys.stdout.buffer.write(marshal.dumps(result))


if __name__ == "__main__":
    _serve()
