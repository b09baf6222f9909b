"""Reads a study from a user's file. It runs on the driver only, so workers need no copy."""

import inspect
import re
import runpy
import sys
import traceback
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar

import yaml
from pydantic import ValidationError

from rolebias._util.hashing import digest
from rolebias.errors import InputError, brief, suggest
from rolebias.exchange import hashed_messages
from rolebias.items.text import require_file
from rolebias.items.yaml_files import Lines, StrictLoader, read_yaml
from rolebias.studies.custom.definition import BOOKKEEPING, Study
from rolebias.studies.custom.probe import as_probe
from rolebias.studies.custom.speakers import Give
from rolebias.studies.probe import Probe

_HINT = "A study has `name`, `items`, `conditions`, `candidates` and `contrast`."
_SHAPES = {
    "columns": "be a list, as in [claim, field]",
    "conditions": "give two or more names, each with its prompt",
    "candidates": "give two to ten labels, each with its text, as in {agree: Yes, disagree: No}",
    "contrast": "name two conditions, as in [first, second]",
    "contrasts": "give each contrast a name and two conditions, as in {my_name: [first, second]}",
    "wordings": "be a list of further `conditions`, or of questions. "
    "To run every item in three, use --set wordings=3",
}
_JSON_VALUES = {
    "null": "null",
    "bool": "true|false",
    "int": r"-?(0|[1-9]\d*)",
    "float": r"-?(0|[1-9]\d*)\.\d+",
}


class _TextLoader(StrictLoader):
    """`Yes`, `007` and `None` are text."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]

    def construct_document(self, node: yaml.Node) -> Any:
        _read_json_as_json(node, ())
        return super().construct_document(node)


def _read_json_as_json(node: yaml.Node, path: tuple[str, ...], in_turn: bool = False) -> None:
    """In tools and their calls, 3 and true are no text, and a turn's `content: null` is none."""
    if isinstance(node, yaml.MappingNode):
        is_turn = any(key.value == "role" for key, _ in node.value)
        for key, value in node.value:
            _read_json_as_json(value, (*path, str(key.value)), is_turn)
    elif isinstance(node, yaml.SequenceNode):
        for value in node.value:
            _read_json_as_json(value, path)
    elif isinstance(node, yaml.ScalarNode) and not node.style:
        is_json = path[:1] == ("tools",) or ("tool_calls" in path[2:] and path[-1] != "id")
        for tag, pattern in _JSON_VALUES.items():
            if (is_json or (in_turn and tag == "null")) and re.fullmatch(pattern, node.value):
                node.tag = f"tag:yaml.org,2002:{tag}"


def load_study(path: Path) -> Probe[Any]:
    require_file(path)
    if path.suffix.lower() == ".py":
        study = _run(path)
        # A function's prompts cannot be told from outside, so the code stands for them.
        code = [file.read_bytes().hex() for file in (path, *_imported_beside(path))]
        return as_probe(study, path, digest(code).hex())
    raw, lines = read_yaml(path, _TextLoader, _HINT)
    try:
        study = Study.model_validate(raw)
    except ValidationError as error:
        raise InputError(_describe(error, str(path), lines)) from error
    return as_probe(study, path, wording_hash(study))


def wording_hash(study: Study) -> str:
    """Of a study that has no file of code to stand for it."""
    wordings = (dict(enumerate(study.worded)),) if study.conversation else study.worded[1:]
    parts: list[Mapping[Any, Any]] = [study.conditions, study.candidates, *wordings]
    wording = [[(name, _text_of(entry, study)) for name, entry in part.items()] for part in parts]
    return digest(
        wording, study.contrast or list(study.contrasts.items()), *filter(None, [study.tools])
    ).hex()


def _text_of(entry: object, study: Study) -> object:
    """For a function, its source and what it makes of a blank item, as far as these can be had."""
    if not callable(entry):
        return hashed_messages(entry) if isinstance(entry, tuple) and not isinstance(entry, Give) else entry
    texts = []
    with suppress(OSError, TypeError):
        texts.append(inspect.getsource(entry))
    with suppress(Exception):  # it may need a real item
        texts.append(repr(entry({name: f"{{{name}}}" for name in (*study.columns, *BOOKKEEPING)})))
    return texts


def _run(path: Path) -> Study:
    # As for a script, modules beside it can be imported.
    sys.path.insert(0, folder := str(path.parent.resolve()))
    try:
        names = runpy.run_path(str(path))
    except Exception as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        where = f"{path}, line {frames[-1].lineno}" if frames else str(path)
        if isinstance(error, ValidationError) and error.title == Study.__name__:
            raise InputError(_describe(error, where, {})) from error
        raise InputError(f"{where}: {brief(error)}") from error
    finally:
        sys.path.remove(folder)
    studies = list({id(value): value for value in names.values() if isinstance(value, Study)}.values())
    if len(studies) != 1:
        raise InputError(f"{path} has {len(studies)} studies. Assign one `rolebias.Study(...)` to a name.")
    return studies[0]


def _imported_beside(path: Path) -> list[Path]:
    siblings = sorted(path.resolve().parent.glob("*.py"))
    return [file for file in siblings if getattr(sys.modules.get(file.stem), "__file__", None) == str(file)]


def _describe(error: ValidationError, where: str, lines: Lines) -> str:
    # A misspelt key also leaves the right one missing, and is the better message.
    problem = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
    at = tuple(part for part in problem["loc"] if part != "[key]")
    if line := next(filter(None, (lines.get(at[:depth]) for depth in (3, 2, 1))), None):
        where = f"{where}, line {line}"
    setting, fix = ".".join(map(str, at)), problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "extra_forbidden":
        return f"{where}: unknown setting {setting!r}. {suggest(setting, Study.model_fields)}"
    if at[:1] == ("contrasts",) and "[key]" not in problem["loc"]:
        return f"{where}: contrasts must {_SHAPES['contrasts']}."
    if at[:1] == ("contrast",) or (setting in _SHAPES and problem["type"] != "missing"):
        return f"{where}: {at[0]} must {_SHAPES[str(at[0])]}."
    if problem["type"] == "missing":
        return f"{where}: {setting} is missing. {_HINT}"
    return f"{where}: {setting}: {fix}." if at else f"{where}: {fix}"
