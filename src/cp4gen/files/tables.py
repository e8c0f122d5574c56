"""Tables as CSV, Markdown or LaTeX, in which users' text stays text."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TextIO

from cp4gen.core.text import display

# One line of a table, by column.
Cells = dict[str, Any]
Rows = Sequence[Mapping[str, object]]

_PLAIN_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "±": r"$\pm$",
}


def spreadsheet_text(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula.

    >>> spreadsheet_text("=1+1"), spreadsheet_text("-1.5")
    ("'=1+1", '-1.5')
    """
    risky = text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r"))
    return "'" + text if risky and not _PLAIN_NUMBER.fullmatch(text) else text


def columns_of(rows: Rows) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row))


def format_table(rows: Rows, style: str) -> str:
    """Return the rows as "csv" (numbers in full), "markdown" or "latex"."""
    columns = columns_of(rows)
    cells: list[Sequence[object]] = [columns]
    cells += [[row.get(name) for name in columns] for row in rows]
    return {"csv": _csv, "markdown": _markdown, "latex": _latex}[style](cells)


def write_csv(file: TextIO, cells: Iterable[Sequence[object]]) -> None:
    csv.writer(file).writerows(
        [spreadsheet_text(cell) if isinstance(cell, str) else cell for cell in row] for row in cells
    )


def _csv(cells: Sequence[Sequence[object]]) -> str:
    text = io.StringIO()
    write_csv(text, cells)
    return text.getvalue()


def _markdown(cells: Sequence[Sequence[object]]) -> str:
    # An underscore inside a word is plain text in Markdown.
    special = re.compile(r"[\\`*\[\]<>|&$~]|(?<![^\W_])_|_(?![^\W_])")
    lines = [[special.sub(r"\\\g<0>", display(cell)) for cell in row] for row in cells]
    lines.insert(1, ["---"] * len(cells[0]))
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _latex(cells: Sequence[Sequence[object]]) -> str:
    escapes = str.maketrans(_LATEX)
    header, *body = [
        " & ".join(display(cell).translate(escapes) for cell in row) + r" \\" for row in cells
    ]
    opening = rf"\begin{{tabular}}{{{'l' * len(cells[0])}}}"
    return "\n".join(
        [opening, r"\hline", header, r"\hline", *body, r"\hline", r"\end{tabular}", ""]
    )
