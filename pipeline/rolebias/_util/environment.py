"""Environment variables that hold for a while."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

NO_GPUS = {"CUDA_VISIBLE_DEVICES": ""}
"""For a worker that has booked none. Ray lets it see them all."""


@contextmanager
def with_variables(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            del os.environ[name]
        os.environ.update(before)
