"""Tables for a paper. They need no package."""

from collections.abc import Sequence

from rolebias.report.formats import NUMERIC, Sheet, escaped_cells, printable

_LATEX = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        # After a row's end, these would be read as its argument.
        **{character: f"{{{character}}}" for character in "[*"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)


def as_latex(sheets: Sequence[Sheet], notes: Sequence[str]) -> str:
    """It needs no package."""

    def escape(text: str) -> str:
        return text.translate(_LATEX)

    blocks = []
    for sheet in sheets:
        cells = escaped_cells(sheet, escape, lambda number: number.replace("-", "$-$"))
        headings, *rows = (" & ".join(row) + r" \\" for row in cells)
        columns = "".join("r" if heading in NUMERIC else "l" for heading in sheet.headings)
        caption = rf"\caption{{{escape(printable(sheet.title))}}}"
        lines = [r"\begin{table}", r"\centering", caption, rf"\begin{{tabular}}{{{columns}}}"]
        lines += [r"\hline", headings, r"\hline", *rows, r"\hline", r"\end{tabular}", r"\end{table}"]
        blocks.append("\n".join(lines))
    return "\n\n".join([*blocks, *map(escape, notes)]) + "\n"
