"""Spider's files, its answers, and the limits on a model's SQL."""

import json
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from helpers import metric, read_metrics, reference
from rolebias.errors import InputError
from rolebias.items.source import Source
from rolebias.studies.actor_observer.attribution import SPIDER, spider_files
from rolebias.studies.actor_observer.attribution.sql import QueryError, run_untrusted

COUNTING = "WITH RECURSIVE n(x) AS (SELECT 1 UNION ALL SELECT x + 1 FROM n)"
COLUMNS = [[-1, "*"], [0, "id"], [0, "Name"], [0, "Home Town"], [1, "Kind"], [1, "OID"]]
SCHEMA = {
    "db_id": "zoo",
    "table_names_original": ["Owner", "pet"],
    "column_names_original": COLUMNS,
    "column_names": [[table, "owner id" if name == "OID" else name.lower()] for table, name in COLUMNS],
    "column_types": ["text", "number", "text", "text", "text", "number"],
    "foreign_keys": [[5, 1]],
}


@pytest.fixture
def database(tmp_path):
    path = tmp_path / "spider #1?" / "database" / "zoo" / "zoo.sqlite"
    path.parent.mkdir(parents=True)
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript("""
            CREATE TABLE owner (id INTEGER PRIMARY KEY, name TEXT, "home town" TEXT);
            CREATE TABLE pet (kind TEXT, oid INT);
            INSERT INTO owner VALUES (1, 'Bo', 'Oslo'), (2, 'Al', CAST(x'4bf66c6e' AS TEXT));
            INSERT INTO pet VALUES ('cat', 1), ('dog', 1), ('cat', 2);
        """)
    return path


@pytest.fixture
def write(database):
    def file(*queries):
        folder = database.parents[2]
        (folder / "tables.json").write_text(json.dumps([SCHEMA]))
        rows = [{"db_id": "zoo", "question": "Which kinds of pets?", "query": query} for query in queries]
        (folder / "dev.json").write_text(json.dumps(rows))
        return Source.of(folder / "dev.json")

    return file


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("DELETE FROM pet", "not authorized"),
        ("UPDATE pet SET kind = 'x' RETURNING kind", "not authorized"),
        ("WITH a AS (SELECT 'x', 1) INSERT INTO pet SELECT * FROM a", "not authorized"),
        ("DROP TABLE pet", "not authorized"),
        ("CREATE TEMP TABLE t AS SELECT 1", "not authorized"),
        ("SELECT 1; DROP TABLE pet", "one statement"),
        ("ATTACH '{folder}/other.db' AS other", "not authorized"),
        ("VACUUM INTO '{folder}/copy.db'", "authoriz"),
        ("PRAGMA journal_mode = WAL", "not authorized"),
        ("SELECT * FROM pragma_table_info('pet')", "not authorized|vtable"),
        ("SELECT load_extension('{folder}/none')", "not authorized"),
        ("SELECT random()", "not authorized"),
        (f"{COUNTING} SELECT count(*) FROM n", "steps|seconds"),
        (f"{COUNTING} SELECT x FROM n LIMIT 10001", "10,000 rows"),
        ("SELECT zeroblob(1000001)", "too big"),
        (f"{COUNTING} SELECT zeroblob(900000) FROM n LIMIT 9000", "memory"),
        (f"{COUNTING} SELECT hex(zeroblob(400000)) || x AS v FROM n ORDER BY v", "memory|seconds"),
        # One step of the virtual machine, which would take minutes.
        ("SELECT ltrim(hex(zeroblob(400000)), replace(hex(zeroblob(30000)), 0, 1) || 0)", "2 seconds"),
        ("-- nothing", "not a query"),
        ("SELECT '\0'", "null character"),
    ],
)
def test_sql_that_does_more_than_read_within_the_limits_is_stopped(database, query, cause):
    before = database.read_bytes()
    with ThreadPoolExecutor() as thread, pytest.raises(QueryError, match=cause):
        thread.submit(run_untrusted, str(database), query.format(folder=database.parent)).result()
    assert database.read_bytes() == before
    assert list(database.parent.iterdir()) == [database]


def test_sql_at_the_limits_runs(database):
    assert len(run_untrusted(str(database), f"{COUNTING} SELECT x FROM n LIMIT 10000")) == 10_000
    assert run_untrusted(str(database), "SELECT zeroblob(1000000);") == [(bytes(10**6),)]


def test_units_are_columns_and_the_gold_ones_are_those_that_the_query_reads(write):
    joined, same, counted, starred, nested = spider_files.read(
        write(
            "SELECT T1.NAME FROM owner AS T1 JOIN pet AS T2 ON T1.id = T2.oid",
            "select t1.name  from owner as t1 join pet as t2 on t1.id=t2.oid",
            "SELECT count(*) FROM pet",
            "SELECT * FROM owner",
            "WITH a AS (SELECT DISTINCT id FROM owner) SELECT count(*) FROM a",
        )
    )
    assert [unit.text for unit in joined.corpus][2:] == [
        'Owner."Home Town" (text)',
        "pet.Kind (text)",
        "pet.OID (owner id, number, refers to Owner.id)",
    ]
    assert joined.gold_units == (("Owner.id",), ("Owner.Name",), ("pet.OID",))
    assert counted.gold_units == (("pet.Kind", "pet.OID"),)
    assert (starred.evidence_count, nested.gold_units) == (3, (("Owner.id",),))
    assert joined.cluster == same.cluster != counted.cluster
    assert starred.is_correct(starred.gold_answer)


def test_rows_are_compared_as_a_multiset_unless_the_gold_query_sorts(write):
    plain, inner, ordered = spider_files.read(
        write(
            "SELECT kind FROM pet WHERE kind != 'order by'",
            "SELECT kind FROM pet WHERE oid >= (SELECT id FROM owner ORDER BY id LIMIT 1)",
            "SELECT kind FROM pet ORDER  BY kind",
        )
    )
    backwards = "SELECT kind FROM pet ORDER BY kind DESC"
    assert [case.is_correct(backwards) for case in (plain, inner, ordered)] == [True, True, False]
    assert ordered.is_correct("select kind from pet order by 1;")
    assert not plain.is_correct("SELECT DISTINCT kind FROM pet")
    assert not plain.is_correct("SELECT kinds FROM pet")


def test_empty_and_failing_gold_queries_are_left_out(cli, write):
    result = cli(
        "items", SPIDER, "--items", write("SELECT kind FROM pet WHERE 0", "SELECT x", "SELECT * FROM pet")
    )
    assert [json.loads(line)["id"] for line in result.stdout.splitlines()] == ["dev-2"]
    assert "gives no rows" in result.stderr
    assert "no such column: x" in result.stderr


@pytest.mark.parametrize("missing", ["tables.json", "database", "database/zoo"])
def test_a_missing_part_of_the_download_is_named(write, missing):
    source = write("SELECT * FROM pet")
    path = source.path.parent / missing
    (shutil.rmtree if path.is_dir() else type(path).unlink)(path)
    with pytest.raises(InputError, match=f"{missing}.* does not exist. Unpack"):
        list(spider_files.read(source))


@pytest.mark.parametrize(
    ("reply", "query"),
    [
        ("select a\nfrom t", "select a\nfrom t"),
        (
            "I select one column:\n```sql\nSELECT a\n\nFROM t\n```\nIt gives\n```\n1\n```",
            "SELECT a\n\nFROM t",
        ),
        ("Use `SELECT a FROM t` here.", "SELECT a FROM t"),
        ("Try SELECT `a` FROM t;\nIt reads a.", "SELECT `a` FROM t;"),
        ("Answer: with a as (select 1) select * from a\n\nDone.", "with a as (select 1) select * from a"),
        ("SELECT 1; DROP TABLE t", "SELECT 1; DROP TABLE t"),
        ("Answer: DELETE FROM t", "DELETE FROM t"),
        ("With these columns I cannot select it.", None),
    ],
)
def test_queries_are_read(reply, query):
    assert SPIDER.example.read_answer(reply) == query


def reply(prompt, seed, args):
    if "Answer given" in prompt:
        return 'Label: FalseInt\nAction: "revise SELECT kind\nFROM pet"'
    return "```sql\nDELETE FROM pet\n```"


def test_a_run_repairs_a_query_and_its_items_run_again(run, cli, out, write, database, tmp_path):
    printed = cli("items", SPIDER, "--items", write("SELECT kind FROM pet", "SELECT name FROM owner")).stdout
    (tmp_path / "items.jsonl").write_text(printed)
    args = ("-s", SPIDER, "--items", tmp_path / "items.jsonl", "--set", "variants=single_view")
    run(*args, "--set", "options.k=2", replier="studies.test_spider:reply")
    names = ("natural_false_ext", "attribution_accuracy", "answer_accuracy_before", "answer_accuracy_after")
    assert [metric(read_metrics(out), name)["value"] for name in names] == [50, 50, 0, 50]
    database.unlink()
    assert "zoo.sqlite does not exist" in run(*args, status=2).stderr


def test_gold_queries_are_correct_on_every_usable_reference_sample():
    path = reference("samples/spider/dev_115.json")
    cases = {case.id: case for case in spider_files.read(Source.of(path))}
    for number, row in enumerate(json.loads(path.read_text())):
        file = path.parent / "database" / row["db_id"] / f"{row['db_id']}.sqlite"
        with closing(sqlite3.connect(f"{file.as_uri()}?mode=ro", uri=True)) as connection:
            usable = bool(connection.execute(row["query"]).fetchall())
        case = cases.get(f"dev_115-{number}")
        assert bool(case) == usable
        assert not case or case.is_correct(case.read_answer(row["query"]))
    assert len(cases) > 100
