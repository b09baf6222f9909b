"""Ctrl-C during start-up, which lands in imports and finalisers."""

import subprocess
import sys

import pytest

SCRIPT = """
import signal, sys, time

signal.signal(signal.SIGINT, signal.default_int_handler)

def press():
    signal.raise_signal(signal.SIGINT)

def plainly():
    press()

def as_another_error():
    try:
        press()
    except KeyboardInterrupt:
        raise ImportError("the C extension failed") from None

def in_a_finaliser():
    type("Doomed", (), {{"__del__": lambda self: press()}})()
    for _ in range(600):
        time.sleep(0.1)

class Finder:
    def find_spec(self, name, *_):
        if name == {module!r}:
            {how}()

sys.meta_path.insert(0, Finder())
sys.argv = ["rolebias", "run", "-m", "acme/chat", "-s", "deference"]
from rolebias_flows.__main__ import main
main()
"""


@pytest.mark.parametrize(
    ("module", "how"),
    [
        ("click", "plainly"),
        ("pydantic", "plainly"),
        ("pydantic", "as_another_error"),
        ("pydantic", "in_a_finaliser"),
    ],
)
def test_ctrl_c_ends_the_command_without_a_traceback(module, how, tmp_path):
    script = SCRIPT.format(module=module, how=how)
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode in (130, -2), done.stderr  # a shell shows both as 130
    assert "Traceback" not in done.stderr
    assert "Exception ignored" not in done.stderr
