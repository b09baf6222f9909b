"""Sorts names as people count: checkpoint-200 before checkpoint-1000."""

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import polars as pl

_DIGITS = 20


def natural(name: str) -> tuple[str, str]:
    """A key for `sorted`."""
    return re.sub("[0-9]+", lambda digits: digits[0].zfill(_DIGITS), name), name


def naturally(column: str) -> list["pl.Expr"]:
    """The same key, for a frame's `sort`."""
    import polars as pl

    padded = pl.col(column).str.replace_all("[0-9]+", "0" * _DIGITS + "${0}")
    return [padded.str.replace_all(f"0*([0-9]{{{_DIGITS},}})", "${1}"), pl.col(column)]
