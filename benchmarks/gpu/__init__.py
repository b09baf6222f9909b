"""One check of values and speed for any CUDA machine. It needs only torch and transformers."""

import sys
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).parents[2]

if find_spec("rolebias") is None:  # a bare checkout
    sys.path.append(str(ROOT / "pipeline"))
