"""The distribution and its help."""

import ast
import re
import shlex
import sys
import tomllib
from importlib.metadata import packages_distributions

import pytest
from click.testing import CliRunner

import rolebias
from helpers import ROOT
from rolebias_flows.cli import main

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
PACKAGES = [ROOT / path for path in PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]]


def test_the_version_is_printed():
    assert CliRunner().invoke(main, ["--version"]).stdout == f"rolebias, version {rolebias.__version__}\n"


@pytest.mark.parametrize("name", ["", *main.commands])
def test_every_help_has_an_example_that_parses(name):
    text = CliRunner().invoke(main, [*name.split(), "--help"]).stdout.replace("\\\n", "")
    lines = re.findall(r"^ +(?:\w+=\S+ )*rolebias (.*)", text.partition("Example")[2], re.MULTILINE)
    assert any(name in ("", *line.split()) for line in lines)
    for line in lines:
        words = shlex.split(re.split(r" [>|] ", line)[0], comments=True)
        start = next(at for at, word in enumerate(words) if word in main.commands)
        context = main.make_context("rolebias", words[: start + 1])
        main.commands[words[start]].make_context(words[start], words[start + 1 :], context)


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("sho", ["plain,show"]),
        ("show out --format m", ["plain,markdown"]),
        ("show runs/f", ["file,runs/f"]),
        ("compare out -s def", ["plain,deference"]),
        ("run -s self_bias:m", ["plain,self_bias:maths"]),
        ("run -s studies/", ["file,studies/"]),
        ("items user", ["plain,user_assistant"]),
        ("aggregate act", ["plain,actor_observer"]),
    ],
)
def test_the_shell_completes(line, offered):
    words = {"COMP_WORDS": f"rolebias {line}", "COMP_CWORD": str(len(line.split()))}
    result = CliRunner().invoke(
        main, prog_name="rolebias", env=words | {"_ROLEBIAS_COMPLETE": "bash_complete"}
    )
    assert result.stdout.splitlines() == offered


def test_every_library_that_is_imported_is_declared():
    def canonical(requirement):
        return re.sub(r"[_.]", "-", re.match(r"[\w.-]+", requirement)[0].lower())

    extras = {
        name: listed for name, listed in PROJECT["project"]["optional-dependencies"].items() if name != "dev"
    }
    declared = {
        canonical(r) for listed in (PROJECT["project"]["dependencies"], *extras.values()) for r in listed
    }
    imported = set()
    for path in (path for package in PACKAGES for path in package.rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [node.module] if isinstance(node, ast.ImportFrom) else [a.name for a in node.names]
                imported.update(name.partition(".")[0] for name in names)
    imported -= {*sys.stdlib_module_names, *(package.name for package in PACKAGES)}
    providers = packages_distributions()
    assert "polars" in imported
    assert [
        name for name in imported if not declared & set(map(canonical, providers.get(name, [name])))
    ] == []
