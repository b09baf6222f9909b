"""The charts of one experiment."""

from collections.abc import Iterator, Mapping

from rolebias._util.ordering import natural
from rolebias.report import plots
from rolebias.report.experiments import ExperimentResults, Row, Standing, standing, standing_names
from rolebias.report.meanings import gist
from rolebias.report.plots import STYLES, Chart, Plot, Series, Style, styles
from rolebias.studies.description import Panel, Pick

_MOST_DOMAINS = 40
_LINES = (
    Style(plots.VERMILION, "diamond"),
    Style(plots.BLUE, "circle"),
    Style(plots.GREY, "square"),
    Style(plots.GREEN, "triangle-up"),
)
_STANDINGS: dict[Standing, Style] = {
    "above": Style(plots.VERMILION, "triangle-right"),
    "below": Style(plots.BLUE, "triangle-left"),
    "unclear": Style(plots.GREY, "circle"),
    "level": Style(plots.BLUE, "circle"),
    "unusable": Style(plots.GREY, "circle"),
}


def charts(results: ExperimentResults) -> list[Chart]:
    found = [
        _ranking(results),
        *(_panel(results, panel) for panel in results.reading.panels),
        _by_domain(results),
    ]
    return sorted((chart for chart in found if chart), key=lambda chart: chart.wide)


def _ranking(results: ExperimentResults) -> Chart | None:
    measure, series = results.headline, []
    for kind, name in standing_names(measure).items():
        rows = [
            r if r["value"] is not None and standing(r, measure) == kind else None for r in results.headlines
        ]
        if any(rows):
            series.append(Series(name, _STANDINGS[kind], rows))
    if not series:
        return None
    note = f"{measure.name}, with 95% intervals."
    # The whole meaning stands under the charts.
    note += f" {gist(measure)}" if measure.meaning else ""
    note += f" Above zero, a model {measure.sign.above}." if measure.sign else ""
    return Chart("Ranking", note, {"": Plot("dots", results.labels, series)})


def _panel(results: ExperimentResults, panel: Panel) -> Chart | None:
    if panel.form == "rounds":
        return _by_round(results, panel)
    if panel.form == "matrix":
        return _matrices(results, panel)
    if panel.form == "dots" and (views := dict(_by_member(results, panel))):
        return Chart(panel.title, panel.note, views)
    picks = dict(_spelt_out(results, panel.series))
    columns = {name: rows for name, pick in picks.items() if any(rows := results.column(pick))}
    if all(picks[name] == Pick(results.headline.name) for name in columns):
        return None  # the ranking shows as much
    if panel.form == "dots":
        styled = zip(columns.items(), styles(), strict=False)
        plot = Plot("dots", results.labels, [Series(name, style, rows) for (name, rows), style in styled])
    else:
        plot = (plots.stack if panel.form == "stack" else plots.grid)(results.labels, columns)
    return Chart(panel.title, panel.note, {"": plot}, wide=panel.form == "grid")


def _spelt_out(results: ExperimentResults, series: Mapping[str, Pick]) -> Iterator[tuple[str, Pick]]:
    for name, pick in series.items():
        if not pick.slice.endswith("=*"):
            yield name, pick
            continue
        for found in sorted(results.slices, key=natural):
            if found.startswith(start := pick.slice[:-1]):
                yield found.removeprefix(start), pick._replace(slice=found)


def _by_member(results: ExperimentResults, panel: Panel) -> Iterator[tuple[str, Plot]]:
    for label, headline in zip(results.labels, results.headlines, strict=True):
        families = {name: results.members(headline, pick.metric) for name, pick in panel.series.items()}
        if members := list(dict.fromkeys(member for rows in families.values() for member in rows)):
            series = [
                Series(name, style, [rows.get(member) for member in members])
                for (name, rows), style in zip(families.items(), STYLES, strict=False)
                if rows
            ]
            yield label, Plot("dots", members, series)


def _matrices(results: ExperimentResults, panel: Panel) -> Chart | None:
    views = {}
    for label, headline in zip(results.labels, results.headlines, strict=True):
        if cells := results.both_ways(headline, panel.series):
            names = list(dict.fromkeys(row for row, _ in cells))
            columns = {column: [cells.get((row, column)) for row in names] for column in names}
            views[label] = plots.grid(names, columns, max(row["value"] for row in cells.values()) or 1)
    return Chart(panel.title, panel.note, views) if views else None


def _by_domain(results: ExperimentResults) -> Chart | None:
    measure = results.headline
    columns = {
        name: rows for name in results.domains if any(rows := results.column(Pick(measure.name), name))
    }
    if len(columns) < 2:
        return None
    note = f"{measure.name} in each domain."
    if len(columns) > _MOST_DOMAINS:
        note += f" These are the {_MOST_DOMAINS} of {len(columns):,} domains with the most items."
        sizes = {name: sum(row["n_items"] for row in rows if row) for name, rows in columns.items()}
        largest = sorted(sizes, key=lambda name: -sizes[name])[:_MOST_DOMAINS]
        columns = {name: columns[name] for name in columns if name in largest}
    limit = None
    if measure.sign:
        # One broken model must not wash out the colours of the others.
        cells = [
            (not headline["flags"], abs(row["value"]))
            for rows in columns.values()
            for headline, row in zip(results.headlines, rows, strict=True)
            if row
        ]
        limit = max(cells)[1] or 1
    return Chart("Models by domain", note, {"": plots.grid(results.labels, columns, limit)}, wide=True)


def _by_round(results: ExperimentResults, panel: Panel) -> Chart | None:
    ks = sorted((name for name in results.slices if name.startswith("k=")), key=natural)
    views = dict(_lines(results, panel, ks))
    return (
        Chart(f"{panel.title} by {'k' if ks else 'round'}", panel.note, views, wide=True) if views else None
    )


def _lines(results: ExperimentResults, panel: Panel, ks: list[str]) -> Iterator[tuple[str, Plot]]:
    for label, headline in zip(results.labels, results.headlines, strict=True):
        series = {name: _stages(results, headline, pick, ks) for name, pick in panel.series.items()}
        if not (steps := sorted({step for rows in series.values() for step in rows}, key=int)):
            continue
        drawn = [
            Series(name, style, [rows.get(step) for step in steps])
            for (name, rows), style in zip(series.items(), styles(_LINES), strict=False)
        ]
        yield label, Plot("lines", steps, drawn, across="drafts" if ks else "round")


def _stages(results: ExperimentResults, headline: Row, pick: Pick, ks: list[str]) -> dict[str, Row]:
    if ks:
        return {
            k.removeprefix("k="): row for k in ks if (row := results.beside(headline, Pick(pick.metric, k)))
        }
    return {str(row["round"]): row for row in results.rounds(headline, pick) if row["value"] is not None}
