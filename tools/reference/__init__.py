"""The files that are generated from the code.

A module here writes pages of the manual if it has `pages() -> dict[str, str]`, from a path under docs/ to
that page's text.
"""

import json
import pkgutil
from importlib import import_module
from pathlib import Path

from rolebias_schemas import recipe, sweep

ROOT = Path(__file__).parents[2]
_NOTICE = "<!-- `make reference` generates this page from the code. Do not edit it. -->\n\n"


def generated_files() -> dict[Path, str]:
    files = {
        ROOT / "schemas" / f"{name}.schema.json": json.dumps(module.json_schema(), indent=2) + "\n"
        for name, module in {"sweep": sweep, "recipe": recipe}.items()
    }
    for found in pkgutil.iter_modules(__path__, f"{__name__}."):
        pages: dict[str, str] = getattr(import_module(found.name), "pages", dict)()
        files |= {ROOT / "docs" / path: f"{_NOTICE}{text.strip()}\n" for path, text in pages.items()}
    return files
