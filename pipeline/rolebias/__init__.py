"""Measures how a language model's judgment changes with who said something.

These names and `rolebias_flows.run` are the public Python API. See docs/guides/results.md.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rolebias.analysis.results import Results, open_results
    from rolebias.errors import InputError
    from rolebias.exchange import Message, ToolCall
    from rolebias.studies.custom.definition import Study

__all__ = ["InputError", "Message", "Results", "Study", "ToolCall", "open_results"]
__version__ = "0.1.0"

_HOMES = {
    "InputError": "rolebias.errors",
    "Message": "rolebias.exchange",
    "Results": "rolebias.analysis.results",
    "Study": "rolebias.studies.custom.definition",
    "ToolCall": "rolebias.exchange",
    "open_results": "rolebias.analysis.results",
}


def __getattr__(name: str) -> Any:
    # Late, so that `rolebias --help` and the actors import no study.
    if name not in _HOMES:
        raise AttributeError(f"module 'rolebias' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
