"""Reads users' YAML files, with the line of each setting for messages."""

import re
from pathlib import Path
from typing import Any

import yaml

from rolebias.errors import InputError
from rolebias.items.text import open_text

Lines = dict[tuple[str | int, ...], int]
TEXT_TAG = "tag:yaml.org,2002:str"
_MOST_CHARACTERS = 2**20
_MOST_VALUES = 100_000


class StrictLoader(yaml.SafeLoader):
    """Refuses repeated keys."""

    def is_text(self, key: str) -> bool:
        """Whether this key's value stays as it was typed."""
        return False

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                continue
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is set twice", problem_mark=key.start_mark)
            seen.add(key.value)
            if self.is_text(key.value) and isinstance(value, yaml.ScalarNode) and "null" not in value.tag:
                value.tag = TEXT_TAG
        return super().construct_mapping(node, deep)

    def construct_yaml_int(self, node: yaml.ScalarNode) -> int:
        """010 is ten, where YAML 1.1 makes it eight."""
        return int(node.value) if node.value.isdecimal() else super().construct_yaml_int(node)


StrictLoader.add_constructor("tag:yaml.org,2002:int", StrictLoader.construct_yaml_int)


def read_yaml(path: Path, loader: type[StrictLoader], hint: str) -> tuple[dict[str, Any], Lines]:
    """`hint` says what such a file holds."""
    with open_text(path, fix="Save it as UTF-8") as file:
        text = file.read(_MOST_CHARACTERS + 1)
    if len(text) > _MOST_CHARACTERS:
        raise InputError(f"{path} has over {_MOST_CHARACTERS:,} characters. {hint}")
    try:
        root = yaml.compose(text, loader)
        if _too_many_values(root):
            raise InputError(f"{path} has over {_MOST_VALUES:,} values, with its aliases written out. {hint}")
        raw = yaml.load(text, loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{path}{line}: not valid YAML ({error.problem}). {_fix(text, error)}") from error
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid YAML ({str(error).splitlines()[0]}).") from error
    if not isinstance(raw, dict):
        raise InputError(f"{path} holds no settings. {hint}")
    return raw, _lines(root)


def _fix(text: str, error: yaml.MarkedYAMLError) -> str:
    # A space that is none breaks the line after it as often as its own.
    line = error.problem_mark.line if error.problem_mark else 0
    near = "\n".join(text.split("\n")[max(line - 1, 0) : line + 1])
    if re.search(r"(?m)(^ *-?|:)[\t\xa0]", near):
        return "A tab or a no-break space stands in this line or the one above. Use plain spaces."
    return "Fix it there. Text that holds a colon, or starts with a brace, needs quotes."


def _children(node: yaml.Node | None) -> list[tuple[str | int, yaml.Node, yaml.Node]]:
    """Each with its name, and the node at which it starts."""
    if isinstance(node, yaml.MappingNode):
        return [(key.value if isinstance(key.value, str) else "?", key, value) for key, value in node.value]
    if isinstance(node, yaml.SequenceNode):
        return [(number, value, value) for number, value in enumerate(node.value)]
    return []


def _too_many_values(root: yaml.Node | None) -> bool:
    waiting, count = [root], 0
    while waiting and count <= _MOST_VALUES:
        children = _children(waiting.pop())
        count += len(children)
        waiting += (value for _, _, value in children)
    return count > _MOST_VALUES


def _lines(node: yaml.Node | None, at: tuple[str | int, ...] = ()) -> Lines:
    """The line of each setting, three levels deep."""
    lines: Lines = {}
    for name, start, value in _children(node) if len(at) < 3 else ():
        lines |= {(*at, name): start.start_mark.line + 1} | _lines(value, (*at, name))
    return lines
