"""The record of a report, and its rendering as one self-contained HTML page."""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

from jinja2 import Environment, StrictUndefined, Template
from markupsafe import Markup

from wilks.output.formatting import escape_control_characters
from wilks.output.plot_renderer import render_svg
from wilks.output.plot_spec import PlotSpec
from wilks.output.tables import TextTable


@dataclass(frozen=True)
class ReportSection:
    """A section, whose fields render in this order. Each block of `code` is a list of lines."""

    name: str
    heading: str
    paragraphs: Sequence[str] = ()
    table: TextTable | None = None
    remarks: Sequence[str] = ()
    plots: Sequence[PlotSpec] = ()
    code: Sequence[Sequence[str]] = ()
    side_plot: PlotSpec | None = None
    """A plot beside the table."""


@dataclass(frozen=True)
class ReportPage:
    """A header, notes and sections."""

    title: str
    metadata_lines: Sequence[str]
    notes: Sequence[str]
    sections: Sequence[ReportSection]

    def render_html(self, version: str) -> str:
        """Render the page, with `version` of wilks in its footer."""
        helpers = {"encode_data_uri": _encode_data_uri, "newline": Markup("\n")}
        return _load_template().render(page=self, version=version, **helpers)


def _encode_data_uri(plot_spec: PlotSpec) -> str:
    return "data:image/svg+xml;base64," + b64encode(render_svg(plot_spec)).decode()


@cache
def _load_template() -> Template:
    """Compile the page template, which escapes markup and control characters in every value."""
    environment = Environment(
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        finalize=lambda value: value if isinstance(value, Markup) else escape_control_characters(value),
    )
    return environment.from_string(files("wilks.output").joinpath("report.html").read_text("utf-8"))
