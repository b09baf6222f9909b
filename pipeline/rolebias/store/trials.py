"""One model's trials of one experiment, as a Parquet file whose row groups hold whole items."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from rolebias.errors import StorageError
from rolebias.items.own_columns import Cells
from rolebias.items.records import Item
from rolebias.stats.flags import LOW_MASS
from rolebias.store.files import reporting
from rolebias.store.shards import to_batch
from rolebias.studies.probe import Trial
from rolebias_schemas.tables import TRIALS

_BATCH_ROWS = 4096
_GROUPS_PER_PIECE = 8
_SHARED = ("model", "study", "probe", "variant", "mode", "protocol")
_OWN = pa.schema([field for field in TRIALS if field.name not in _SHARED])


class TrialWriter:
    def __init__(
        self,
        path: Path,
        shared: Mapping[str, str],
        responders: Mapping[str, str],
        on_written: Callable[[pa.RecordBatch], None] | None = None,
    ) -> None:
        """`shared` has the columns that are the same in every row, and `responders` each part's model."""
        self._path, self._responders, self._on_written = path, responders, on_written
        with reporting("write", path):
            self._writer = pq.ParquetWriter(path, TRIALS, compression="zstd")
        self._shared = {name: pa.scalar(shared.get(name), TRIALS.field(name).type) for name in _SHARED}
        self._rows: list[tuple[Any, ...]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object = None, *_: object) -> None:
        try:
            with reporting("write", self._path), self._writer:
                self.flush()
        except StorageError:
            self._writer.is_open = False  # or it would try again, aloud, when it is collected
            if error is None:
                raise

    def add(self, item: Item, trials: Sequence[Trial], columns: Cells = ()) -> None:
        """`columns` are those of the item that may be published."""
        domain, cluster, content = item.domain, item.cluster_id, item.content_hash
        for at, trial in enumerate(trials):
            request, response = trial.request, trial.response
            mass = sum(map(math.exp, response.logprobs)) if response.logprobs else None
            # In the order of the schema.
            self._rows.append(
                (
                    trial.wording,
                    domain,
                    item.id,
                    trial.condition,
                    trial.order,
                    trial.round,
                    trial.step,
                    trial.sample,
                    cluster,
                    content,
                    self._responders[request.part],
                    request.messages,
                    request.tools or None,
                    request.prefill,
                    getattr(request, "candidates", None),
                    trial.labels,
                    response.logprobs,
                    mass,
                    None if mass is None else mass < LOW_MASS,
                    response.text,
                    response.thought,
                    trial.verdict,
                    trial.self_score,
                    trial.true_score,
                    trial.attributes,
                    trial.values,
                    trial.status,
                    response.error,
                    None if at else columns,
                )
            )
        if len(self._rows) >= _BATCH_ROWS:
            self.flush()

    def flush(self) -> None:
        if self._rows:
            own = to_batch(self._rows, _OWN)
            columns = [
                pa.repeat(self._shared[n], len(own)) if n in self._shared else own[n] for n in TRIALS.names
            ]
            self._rows = []
            batch = pa.RecordBatch.from_arrays(columns, schema=TRIALS)
            with reporting("write", self._path):
                self._writer.write_batch(batch)
            if self._on_written:
                self._on_written(batch)


def read_in_pieces(path: Path, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
    with pq.ParquetFile(path) as file:
        groups = range(file.num_row_groups)
        for start in groups[::_GROUPS_PER_PIECE]:
            yield pl.DataFrame(file.read_row_groups(groups[start : start + _GROUPS_PER_PIECE], columns))
