"""The data and the scripts inside the report's page."""

import base64
import hashlib
import json
import zlib
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from markupsafe import Markup

from rolebias._util.places import cache_folder, write_whole
from rolebias.report.drawing.points import HEADINGS, points_of
from rolebias.report.drawing.spec import CONFIG, LEAST_WIDTH, heading, spec_of
from rolebias.report.gallery import subtitles
from rolebias.report.plots import Chart

ASSETS = Path(__file__).with_name("assets")
DRAWING = {"config": CONFIG, "headings": HEADINGS}
"""What all charts share."""
_SAVED_WIDTH = 540
_WIDTHS = (LEAST_WIDTH, _SAVED_WIDTH, 900)
"""The page takes the largest that fits, and stretches it."""


def packed(data: Any) -> Markup:
    """Base64 has no character that means anything in HTML, so no text in the data can end its element."""
    text = json.dumps(data, separators=(",", ":"), ensure_ascii=False, allow_nan=False)
    return Markup(base64.b64encode(zlib.compress(text.encode())).decode())


def views_of(subject: str, chart: Chart) -> list[dict[str, Any]]:
    views = []
    for name, plot in chart.views.items():
        points = points_of(plot)
        saved = {
            "width": _SAVED_WIDTH,
            "title": heading(chart.title, subtitles(subject, chart, name), _SAVED_WIDTH),
        }
        specs = [spec_of(plot, points, width) for width in _WIDTHS]
        views.append({"title": chart.title, "points": points, "specs": specs, "saved": saved})
    return views


def scripts() -> tuple[list[Markup], Markup]:
    """With the hashes by which the page's policy lets these run, and no others."""
    own = (ASSETS / f"{name}.js" for name in ("elements", "charts", "pairs", "items", "page"))
    texts = [_vega(), "".join(['"use strict";\n', *(path.read_text("utf-8") for path in own)])]
    hashes = (base64.b64encode(_checksum(text)).decode() for text in texts)
    return list(map(Markup, texts)), Markup(" ".join(f"'sha256-{digest}'" for digest in hashes))


def _vega() -> str:
    """Bundling takes over a second, which every run would pay. A copy is named by its checksum."""
    folder = cache_folder() / "vega" / version("vl-convert-python")
    with suppress(OSError, ValueError):
        for path in folder.glob("*.js"):
            if _checksum(script := path.read_text("utf-8")).hex() == path.stem:
                return script
    import vl_convert

    # Its names would otherwise clash with ours.
    script = f"(() => {{{vl_convert.javascript_bundle('window.vegaEmbed = vegaEmbed;')}\n}})();"
    with suppress(OSError), write_whole(folder / f"{_checksum(script).hex()}.js") as draft:
        draft.write_text(script, "utf-8")
    return script


def _checksum(script: str) -> bytes:
    return hashlib.sha256(script.encode()).digest()
