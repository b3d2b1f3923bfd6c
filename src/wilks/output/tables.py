"""Tables as terminal text, HTML and CSV. Cell contents are always escaped."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from html import escape
from typing import NamedTuple

from wilks.output.formatting import escape_control_characters

_SIGNED_NUMBER_PATTERN = re.compile(r"[+-](\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
MATHJAX_IGNORE_CLASSES = "tex2jax_ignore mathjax_ignore"
"""The CSS classes that stop a notebook from typesetting text between dollar signs."""


class TextTable(NamedTuple):
    """The arguments of `format_text_table` and `format_html_table`."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    left_aligned: Collection[int] = (0,)


def format_text_table(
    header: Sequence[object], rows: Iterable[Sequence[object]], left_aligned: Collection[int] = (0,)
) -> str:
    """Format a plain-text table. Columns are right-aligned unless their index is in `left_aligned`."""
    columns = []
    for index, column in enumerate(zip(header, *rows, strict=True)):
        cells = list(map(escape_control_characters, column))
        widths = list(map(_compute_display_width, cells))
        max_width, pad = max(widths), str.ljust if index in left_aligned else str.rjust
        title, *body = [pad(cell, len(cell) + max_width - width) for cell, width in zip(cells, widths, strict=True)]
        columns.append([title, "-" * max_width, *body])
    return "\n".join(["  ".join(line).rstrip() for line in zip(*columns, strict=True)])


def format_html_table(
    header: Sequence[object], rows: Iterable[Sequence[object]], left_aligned: Collection[int] = (0,)
) -> str:
    """Format an HTML table. Columns are right-aligned unless their index is in `left_aligned`."""

    def format_row(tag: str, cells: Sequence[object]) -> str:
        alignments = ("left" if index in left_aligned else "right" for index in range(len(cells)))
        elements = (
            f'<{tag} style="text-align:{alignment}">{escape_html(cell)}</{tag}>'
            for alignment, cell in zip(alignments, cells, strict=True)
        )
        return f"<tr>{''.join(elements)}</tr>"

    body = "\n".join(format_row("td", row) for row in rows)
    head = f"<thead>{format_row('th', header)}</thead>"
    return f'<table class="{MATHJAX_IGNORE_CLASSES}">\n{head}\n<tbody>\n{body}\n</tbody>\n</table>'


def escape_html(text: object) -> str:
    """Escape markup and control characters."""
    return escape(escape_control_characters(text))


def format_csv(header: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    """Format CSV text. Floats keep every digit, NaN and None are empty, and spreadsheet formulas are escaped."""
    return "".join(",".join(map(_format_csv_cell, row)) + "\n" for row in (header, *rows))


def _format_csv_cell(cell: object) -> str:
    """Return `cell` as CSV text, with a float at full precision and a missing value empty."""
    if isinstance(cell, float):
        return float.__repr__(cell) if cell == cell else ""
    if cell is None or isinstance(cell, int):
        return "" if cell is None else str(cell)
    text = escape_control_characters(cell)
    if text.lstrip().startswith(tuple("=+-@＝＋－＠")) and not _SIGNED_NUMBER_PATTERN.fullmatch(text):
        text = "'" + text
    # Semicolons too, since spreadsheets in many countries split on them.
    needs_quotes = '"' in text or "," in text or ";" in text or text != text.strip()
    return '"' + text.replace('"', '""') + '"' if needs_quotes else text


def _compute_display_width(text: str) -> int:
    """Return the number of terminal columns that `text` occupies."""
    if text.isascii():
        return len(text)
    return sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in text if not unicodedata.combining(c))
