"""Small runs made directly in an output folder, and ways to kill them, for the tests of storage."""

import hashlib
import itertools
import json
from contextlib import contextmanager
from unittest import mock

import pyarrow as pa
import pyarrow.parquet as pq

from rolebias._util.hashing import digest
from rolebias.exchange import Message, Response, Score, request_key
from rolebias.store.files import Files
from rolebias.store.folder import OutputFolder
from rolebias.store.index import as_keys
from rolebias.store.ownership import REPORT_MARK
from rolebias.store.shards import encode_requests, encode_responses
from rolebias_schemas.tables import MODELS


class Killed(BaseException):
    pass


def fingerprint(model):
    return digest(model).hex()


def page(name):
    return f"{REPORT_MARK}>{name}"


def flipped(content, bit):
    changed = bytearray(content)
    changed[bit // 8] ^= 1 << bit % 8
    return bytes(changed)


def request(number):
    return Score((Message("user", f"question {number}"),), ("yes", "no"))


def keys(numbers):
    return as_keys([request_key(request(number)) for number in numbers])


def add(store, numbers, text):
    asked = encode_requests([(request_key(request(number)), request(number)) for number in numbers])
    store.add(asked, encode_responses([Response(text=text)] * len(numbers)), None)


def answers(location, model, numbers):
    store = OutputFolder(location).responses(fingerprint(model))
    return [found and found.text for found in store.find(keys(numbers))]


def ask(folder, model, numbers, text, label=None):
    """As a run does: what is missing is stored, here two to a shard."""
    store = folder.responses(fingerprint(model), label or model)
    missing = [n for n, found in zip(numbers, store.find(keys(numbers)), strict=True) if not found]
    for start in range(0, len(missing), 2):
        add(store, missing[start : start + 2], text)


def publish(folder, name, statuses=(), record=(), **options):
    """Every file of the run says `name`, and one table is its alone."""
    table = pa.table({"run": [name]}).replace_schema_metadata(MODELS.metadata)
    for number in range(2):
        pq.write_table(table, folder.staged_trials / f"000-study-{number}.parquet")
    rows = [{"model": model, "status": status, "error": name} for model, status in dict(statuses).items()]
    tables = {
        "metrics.parquet": table,
        f"{name}.parquet": table,
        "models.parquet": pa.Table.from_pylist(rows, MODELS),
    }
    folder.publish(tables, {"name": name, **dict(record)}, **{"report": lambda *_: page(name)} | options)


def whole_run(location, name, asked=(), **options):
    folder = OutputFolder(location)
    with folder.lease():
        for model, numbers in dict(asked).items():
            ask(folder, model, numbers, name)
        publish(folder, name, **options)
    return folder


def rewrite(out, path, table):
    """As if the run had published this table."""
    pq.write_table(table, path)
    if (file := out / "run.json").exists():  # `aggregate` writes none
        record = json.loads(file.read_text())
        record["checksums"][str(path.relative_to(out))] = hashlib.sha256(path.read_bytes()).hexdigest()
        file.write_text(json.dumps(record))


def name_of(run):
    """Fails unless all of it is of one run."""
    name = run.record()["name"]
    assert (
        run.table("metrics.parquet")["run"].to_pylist()
        == run.table(f"{name}.parquet")["run"].to_pylist()
        == [name]
    )
    if run.has("trials"):
        assert run.trials().collect()["run"].to_list() == [name] * 2
    return name


@contextmanager
def before_each_change(act):
    """Calls `act` before each write, move and removal, but for the lease's and those that `act` makes."""
    changing, busy = Files._changing, []

    def patched(files, name):
        if not busy and not files.root.endswith("claims"):
            busy.append(True)
            try:
                act()
            finally:
                busy.clear()
        return changing(files, name)

    with mock.patch.object(Files, "_changing", patched):
        yield


def killed_after(changes, work):
    """Returns whether `work` was cut short. Once killed, it changes nothing more."""
    count = itertools.count()

    def kill():
        if next(count) >= changes:
            raise Killed

    try:
        with before_each_change(kill):
            work()
    except Killed:
        return True
    return False
