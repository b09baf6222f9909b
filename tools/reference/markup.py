"""The little Markdown that the pages need."""

from collections.abc import Iterable, Sequence


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(cells: Sequence[str]) -> str:
        return "| " + " | ".join(" ".join(cell.split()).replace("|", "&#124;") for cell in cells) + " |"

    return "\n".join([line(headings), "|---" * len(headings) + "|", *map(line, rows)])


def codes(names: Iterable[object]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def paragraphs(*parts: str) -> str:
    return "\n\n".join(part.strip() for part in parts if part)
