"""Follows each tutorial as a reader would, on the real model.

A code block with a title is a file to save. An `sh` block is run and must succeed, and a `text` block holds
lines that the `sh` block before it must print. A `bash` block names the reader's own servers, for which the
tests' Ray cluster and Prefect server stand in.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from helpers import ROOT

TUTORIALS = sorted((ROOT / "docs" / "tutorials").glob("*.md"))
DECIMAL = re.compile(r"[-+]?\d+\.\d+")
ROUNDING = 0.05
"""Processors round differently, most of all in bfloat16. The last digit shown may differ too."""


def says_the_same(shown, printed):
    """Whether the two lines are the same, but for spacing and rounding."""
    mine, theirs = (DECIMAL.sub("#", line).split() for line in (shown, printed))
    return mine == theirs and all(
        abs(float(a) - float(b)) <= max(ROUNDING, 1.5 * 10 ** -len(a.partition(".")[2]))
        for a, b in zip(DECIMAL.findall(shown), DECIMAL.findall(printed), strict=True)
    )


def run(commands, folder, environment):
    done = subprocess.run(
        ["bash", "-e", "-c", commands],
        cwd=folder,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=900,
    )
    print(f"$ {commands}{done.stdout}")
    assert done.returncode == 0
    assert "Traceback" not in done.stdout
    return done.stdout.splitlines()


@pytest.mark.parametrize("page", TUTORIALS, ids=lambda page: page.stem)
def test_a_tutorial_does_what_it_says(page, tmp_path, smol, ray_address, prefect_url):
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "COLUMNS": "100",
        "RAY_ADDRESS": ray_address,
        "PREFECT_API_URL": prefect_url,
    }
    printed, shown, replaced = [], [], set()
    for block in (token for token in MarkdownIt().parse(page.read_text()) if token.type == "fence"):
        if title := re.search(r'title="(.+)"', block.info):
            (tmp_path / title[1]).write_text(block.content)
        elif block.info == "sh":
            printed = run(block.content, tmp_path, environment)
        elif block.info == "text":
            shown += [(line, printed) for line in block.content.splitlines() if line.strip()]
        else:
            assert re.fullmatch(r"(export .*\n)+", block.content), "Nothing would check this block."
            replaced.update(re.findall(r"(\w+)=", block.content))
    assert replaced <= environment.keys()
    assert shown
    assert [line for line, lines in shown if not any(says_the_same(line, each) for each in lines)] == []
