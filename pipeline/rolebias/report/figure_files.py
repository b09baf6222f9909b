"""A run's charts as files for a paper. No browser is needed."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import polars as pl
import vl_convert

from rolebias._util.places import write_whole
from rolebias.errors import InputError, suggest
from rolebias.report.drawing.points import points_of
from rolebias.report.drawing.spec import CONFIG, heading, spec_of
from rolebias.report.drawing.text import SIZE
from rolebias.report.experiments import sort_results
from rolebias.report.gallery import TRAINING, charts_by_experiment, subtitles
from rolebias.report.plots import Plot
from rolebias.report.steps import published_lines
from rolebias.report.training import training_charts
from rolebias.store.files import reporting
from rolebias.store.published import Published

_POINTS_AN_INCH, _DOTS_AN_INCH = 72, 300
_TEXT_POINTS = 7.5
_LONGEST_PART = 60
_ROOT_SIZE = re.compile(r'width="([\d.]+)" height="([\d.]+)"')


class Figure(NamedTuple):
    name: str
    """For its file. It has only what LaTeX and every file system take."""
    title: str
    subtitles: Sequence[str]
    plot: Plot


def figures_of(
    run: Published, history: Sequence[Published], metrics: pl.DataFrame, wanted: Sequence[str] = ()
) -> list[Figure]:
    """One for each view of each chart of these metrics, or of those whose titles hold a `wanted` text."""
    charts = {TRAINING: training_charts(run, metrics)}
    charts |= charts_by_experiment(run, history, sort_results(metrics, run.record()), published_lines(run))
    titled = [(subject, chart) for subject, own in charts.items() for chart in own]
    if not (titles := list(dict.fromkeys(chart.title for _, chart in titled))):
        raise InputError("There is nothing to draw: no model here has a score.")
    for text in wanted:
        if not any(_slug(text) in _slug(title) for title in titles):
            raise InputError(f"No chart here has {text!r} in its title. {suggest(text, titles)}")
    found, uses = [], Counter[str]()
    for subject, chart in titled:
        if not wanted or any(_slug(text) in _slug(chart.title) for text in wanted):
            for view, plot in chart.views.items():
                name = "-".join(filter(None, map(_slug, (subject, chart.title, view))))
                uses[name] += 1
                # No slug has two hyphens in a row.
                name += f"--{uses[name]}" * (uses[name] > 1)
                found.append(Figure(name, chart.title, subtitles(subject, chart, view), plot))
    return found


def write_figure(
    figure: Figure, folder: Path, formats: Sequence[str], inches: float, *, titled: bool
) -> Iterator[Path]:
    width, points = round(inches * _POINTS_AN_INCH * SIZE / _TEXT_POINTS), points_of(figure.plot)
    spec = spec_of(figure.plot, points, width) | {"config": CONFIG, "datasets": {"points": points}}
    if titled:
        spec["title"] = heading(figure.title, figure.subtitles, width)
    svg = vl_convert.vegalite_to_svg(spec, allowed_base_urls=[])
    for form in formats:
        path = folder / f"{figure.name}.{form}"
        with reporting("write", path), write_whole(path) as draft:
            draft.write_bytes(_converted(svg, form, inches))
        yield path


def _converted(svg: str, form: str, inches: float) -> bytes:
    if form == "svg":
        return _resized(svg, inches, "in").encode()
    # The converter takes a pixel for a point.
    in_points = _resized(svg, inches * _POINTS_AN_INCH)
    if form == "pdf":
        return vl_convert.svg_to_pdf(in_points)
    return vl_convert.svg_to_png(in_points, ppi=_DOTS_AN_INCH)


def _resized(svg: str, width: float, unit: str = "") -> str:
    def size(old: re.Match[str]) -> str:
        return f'width="{width:g}{unit}" height="{width * float(old[2]) / float(old[1]):g}{unit}"'

    return _ROOT_SIZE.sub(size, svg, count=1)


def _slug(text: str) -> str:
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode().lower()
    return "-".join(re.findall(r"[a-z0-9]+", plain))[:_LONGEST_PART].rstrip("-")
