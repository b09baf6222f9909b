"""Prefect flows, and the commands that start them. `run` is the one public name."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rolebias_flows.api import run

__all__ = ["run"]


def __getattr__(name: str) -> Any:
    # Late, so that `rolebias --help` stays quick.
    if name != "run":
        raise AttributeError(f"module 'rolebias_flows' has no attribute {name!r}")
    from rolebias_flows.api import run

    return run
