"""A summary, for the terminal and for notebooks."""

from __future__ import annotations

import textwrap
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from wilks.numerics.arrays import Array
from wilks.output.formatting import escape_control_characters, format_count
from wilks.output.tables import MATHJAX_IGNORE_CLASSES, escape_html, format_html_table, format_text_table

LINE_WIDTH = 88
MAX_DISPLAYED_GROUPS = 20


@dataclass(frozen=True)
class Summary:
    """A title, metadata lines, one table, footer lines and notes, which render as text or HTML."""

    title: str
    metadata_lines: Sequence[str]
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    left_aligned: Collection[int] = (0,)
    footer: Sequence[str] = ()
    notes: Sequence[str] = ()

    def add_group_column(self, groups: Array | None) -> Summary:
        """Prepend a column of group labels, if any. `rows` must cover the first `MAX_DISPLAYED_GROUPS` groups."""
        if groups is None:
            return self
        displayed_count = min(len(groups), MAX_DISPLAYED_GROUPS)
        rows_per_group = len(self.rows) // displayed_count
        omitted_count = len(groups) - displayed_count
        omission_notes = [f"Not shown: {format_count(omitted_count, 'more group')}."] if omitted_count else []
        return replace(
            self,
            header=["group", *self.header],
            rows=[[str(groups[index // rows_per_group]), *row] for index, row in enumerate(self.rows)],
            left_aligned=(0, *(column + 1 for column in self.left_aligned)),
            footer=[*omission_notes, *self.footer],
        )

    def render_text(self) -> str:
        """Render for a terminal, wrapping everything but the table at `LINE_WIDTH`."""
        preamble = [line for paragraph in (self.title, *self.metadata_lines) for line in wrap_text(paragraph)]
        footer_lines = [line for paragraph in self.footer for line in wrap_text(paragraph)]
        notes = [line for note in self.notes for line in wrap_text(f"Note: {note}", " " * 6)]
        blocks = (
            "\n".join(preamble),
            format_text_table(self.header, self.rows, self.left_aligned),
            "\n".join(footer_lines),
            "\n".join(notes),
        )
        return "\n\n".join(filter(None, blocks))

    def render_html(self) -> str:
        """Render as an HTML fragment for a notebook."""
        preamble = "<br>".join([f"<strong>{escape_html(self.title)}</strong>", *map(escape_html, self.metadata_lines)])
        elements = [f"<p>{preamble}</p>", format_html_table(self.header, self.rows, self.left_aligned)]
        if self.footer:
            elements.append(f"<p>{'<br>'.join(map(escape_html, self.footer))}</p>")
        if self.notes:
            elements.append(f"<ul>{''.join(f'<li>{escape_html(note)}</li>' for note in self.notes)}</ul>")
        return "\n".join([f'<div class="{MATHJAX_IGNORE_CLASSES}">', *elements, "</div>"])


class SummaryMixin:
    """Derives the text and notebook representations of a result from its `Summary`."""

    def _build_summary(self) -> Summary:
        raise NotImplementedError

    def __repr__(self) -> str:
        return self._build_summary().render_text()

    def _repr_html_(self) -> str:
        return self._build_summary().render_html()


def wrap_text(text: str, indent: str = "") -> list[str]:
    """Escape `text` and wrap it at `LINE_WIDTH`, with `indent` before continuation lines."""
    if len(line := escape_control_characters(text)) <= LINE_WIDTH:
        return [line]
    return textwrap.wrap(line, LINE_WIDTH, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False)
