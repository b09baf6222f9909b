"""How `show` and `compare` print tables, and list items."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from rolebias.errors import InputError
from rolebias_flows.options import Command

if TYPE_CHECKING:
    import polars as pl

    from rolebias.analysis.catalog import Catalog
    from rolebias.report.formats import Sheet

ITEM = "item"
FOR_PROGRAMS = ("csv", "json")


class Listing(NamedTuple):
    conditions: Sequence[str]
    sort: Sequence[str]
    top: int | None
    patterns: Sequence[str]

    @classmethod
    def taken_from(cls, options: dict[str, Any], by: Sequence[str]) -> "Listing":
        listing = cls(*map(options.pop, cls._fields))
        if any(listing) and ITEM not in by:
            raise InputError("--where, --sort, --top and --with are for a list of items. Add --by item.")
        if ITEM in by and set(by) != {ITEM}:
            raise InputError("--by item takes no other --by. Use --sort or --where.")
        return listing

    def of(
        self, items: "pl.DataFrame", size: str, form: str
    ) -> tuple["pl.DataFrame", list["Sheet"], list[str]]:
        """The rows to print, the largest in `size` first. For people, also their sheets and notes."""
        from rolebias.analysis.selection import ranked
        from rolebias.report.item_sheets import SHOWN_ITEMS, item_notes, item_sheets

        items = self._fitting(items)
        if form in FOR_PROGRAMS:
            if self.patterns:
                raise InputError(f"--format {form} has every column. Leave out --with.")
            return ranked(items, size, self.sort, self.top), [], []
        rows = ranked(items, size, self.sort, self.top or SHOWN_ITEMS)
        # Advice on options has no place in a pull request.
        notes = item_notes(rows, len(items), self.patterns) if form == "table" else []
        return rows, list(item_sheets(rows, self.patterns)), notes

    def as_latex(self, items: "pl.DataFrame", size: str, catalog: "Catalog") -> str:
        from rolebias.analysis.selection import ranked
        from rolebias.report.item_sheets import SHOWN_ITEMS
        from rolebias.report.latex_items import items_as_latex

        rows = ranked(self._fitting(items), size, self.sort, self.top or SHOWN_ITEMS)
        order = f"in the order of {', '.join(self.sort)}" if self.sort else f"by the size of the {size}"
        among = f" among those with {' and '.join(self.conditions)}" if self.conditions else ""
        return items_as_latex(rows, self.patterns, order + among, items, catalog)

    def _fitting(self, items: "pl.DataFrame") -> "pl.DataFrame":
        from rolebias.analysis.selection import where

        if (items := where(items, self.conditions)).is_empty():
            raise InputError("No item fits all these filters. Leave one out.")
        return items


def listing_options(command: Command) -> Command:
    for option in (
        click.option(
            "--with",
            "patterns",
            multiple=True,
            metavar="COLUMN",
            help="Print this column of the items, or all that fit a pattern such as `reply:*`.",
        ),
        click.option(
            "--top",
            type=click.IntRange(min=1),
            metavar="N",
            help="Only each model's first N items. The default is 10, or all in csv and json.",
        ),
        click.option(
            "--sort",
            multiple=True,
            metavar="[-]COLUMN",
            help="Sort the items by this column; `-` descends. By default the largest in size come first.",
        ),
        click.option(
            "--where",
            "conditions",
            multiple=True,
            metavar="COLUMN=VALUE",
            help="Only these items. The sign may also be `!=`, `<`, `<=`, `>`, `>=`, or `~` for contains.",
        ),
    ):
        command = option(command)
    return command


def print_rows(rows: "pl.DataFrame", form: str) -> None:
    from rolebias.report import formats

    print_text((formats.as_csv if form == "csv" else formats.as_json)(rows))


def print_tables(tables: Sequence["Sheet"], notes: Sequence[str], form: str) -> None:
    from rolebias.report import formats
    from rolebias.report.terminal import print_sheets

    if form == "table":
        print_sheets(tables, notes)
    else:
        print_text(formats.as_markdown(tables, notes))


def print_text(text: str) -> None:
    """For a file, so in UTF-8 whatever the terminal's encoding."""
    click.echo(text.encode(), nl=False)
