"""Draw a `PlotSpec` with Matplotlib, on given axes or as SVG."""

from __future__ import annotations

import io
import re
import threading
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib import font_manager, style, ticker
from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.backends.backend_svg import RendererSVG
from matplotlib.figure import Figure

from wilks.errors import DataError
from wilks.output.formatting import escape_control_characters
from wilks.output.plot_spec import Axis, Mark, PlotSpec

SERIES_COLORS = ("#1b64b0", "#e07b12", "#16906a", "#c4384d", "#8257b8", "#8a6238", "#3fb0d9", "#d76fb0")
FOREGROUND_COLOR, SECONDARY_COLOR = "#2b3138", "#7b8591"
FIGURE_WIDTH = 6.4
_MAX_LABEL_LENGTH = 70
_TICK_LABEL_WIDTH, _TITLE_WIDTH = 26, 46
"""In characters. Longer text is wrapped."""
_MIN_TICK_FONT_SIZE = 6.0
"""In points. Category labels that would need a smaller font are thinned instead."""
_POINTS_PER_INCH = 72
_STYLE_LOCK = threading.Lock()
"""Matplotlib's style context changes process-wide settings, which concurrent reports must restore in order."""

_HORIZONTAL_LEGEND_OPTIONS: dict[str, Any] = {
    "loc": "upper center",
    "ncols": 3,
    "columnspacing": 1.2,
    "handletextpad": 0.5,
    "borderaxespad": 0.1,
}
_LINE_STYLES: dict[str, dict[str, Any]] = {
    "curve": {"linewidth": 2.0, "zorder": 3},
    "dashed": {"linewidth": 1.5, "linestyle": (0, (4, 2)), "zorder": 2.8},
    "thin": {"linewidth": 1.1, "alpha": 0.6},
    "steps": {"linewidth": 1.2, "zorder": 3.5},
    "guide": {"linewidth": 1.0, "linestyle": (0, (2, 2)), "zorder": 1.8},
    "points": {"linestyle": "", "marker": "o", "markersize": 4.5, "markeredgewidth": 0, "alpha": 0.8, "zorder": 4},
    "dots": {"linestyle": "", "marker": "o", "markersize": 6, "markeredgecolor": "white", "zorder": 4},
    "rings": {"linestyle": "", "marker": "o", "markersize": 4.5, "markerfacecolor": "none", "alpha": 0.7, "zorder": 4},
    "ticks": {"linestyle": "", "marker": "|", "markersize": 7, "zorder": 4},
    **{m: {"linestyle": "", "marker": m, "markersize": 5.5, "zorder": 4, "clip_on": False} for m in "<>"},
    **{m: {"linestyle": "", "marker": m, "markersize": 5.5, "zorder": 4, "markerfacecolor": "none"} for m in "^v"},
}


def render_plot(plot: PlotSpec, ax: Axes | None = None, color: Any = None) -> Axes:
    """Draw `plot` on `ax`, or on a new pyplot figure. `color` replaces that of the first series."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=(FIGURE_WIDTH, plot.height), layout="constrained")[1]
    elif not isinstance(ax, Axes):
        raise DataError(f"ax must be one Matplotlib Axes, got {type(ax).__name__}.")
    colors = SERIES_COLORS if color is None else (color, *SERIES_COLORS[1:])
    _set_scale(ax, "x", plot.x)
    _set_scale(ax, "y", plot.y)
    legend_entries: dict[str, Any] = {}
    if legend := ax.get_legend():
        legend_entries = dict(zip((text.get_text() for text in legend.texts), legend.legend_handles, strict=True))
    has_many_bands = sum(mark.style == "band" for mark in plot.marks) > 2
    for mark in plot.marks:
        if not np.size(mark.x):
            continue
        artist = _draw_mark(ax, mark, None if mark.series is None else colors[mark.series % len(colors)])
        if mark.style == "band" and has_many_bands:
            artist.set_alpha(0.11)
        if mark.label:
            legend_entries.setdefault(_format_label(mark.label), artist)
    title = _format_label(plot.title, _TITLE_WIDTH, max_lines=3)
    ax.set_title(title, loc="left", fontsize="medium", fontweight="bold", usetex=False)
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(SECONDARY_COLOR)
    ax.tick_params(which="both", color=SECONDARY_COLOR, labelsize="small")
    ax.grid(color=SECONDARY_COLOR, alpha=0.18, linewidth=0.6)
    ax.set_axisbelow(True)
    _configure_axis(ax, "x", plot.x)
    _configure_axis(ax, "y", plot.y)
    if legend_entries:
        # The texts are set afterwards, because Matplotlib omits a label that begins with an underscore.
        options = _HORIZONTAL_LEGEND_OPTIONS if plot.legend == "top" else {"loc": plot.legend}
        handles = list(legend_entries.values())
        legend = ax.legend(handles, ["-"] * len(handles), fontsize="small", edgecolor="none", **options)
        for text, label in zip(legend.texts, legend_entries, strict=True):
            text.set(text=label, usetex=False)
    return ax


class _BrowserTextRenderer(RendererSVG):
    """Measures a character that Matplotlib's font lacks as an "M", without a warning: the browser draws the text."""

    def get_text_width_height_descent(self, s: str, prop: Any, ismath: Any) -> Any:
        font = font_manager.get_font(font_manager.findfont(prop))
        measurable = "".join(character if font.get_char_index(ord(character)) else "M" for character in s)
        return super().get_text_width_height_descent(measurable, prop, ismath)  # type: ignore[no-untyped-call]


class _SvgCanvas(FigureCanvasBase):
    """Supplies the renderer with which the layout engine measures text."""

    def __init__(self, figure: Figure, file: io.StringIO) -> None:
        super().__init__(figure)
        metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        self._renderer = _BrowserTextRenderer(*figure.bbox.size, file, metadata=metadata)  # type: ignore[no-untyped-call]

    def get_renderer(self) -> RendererSVG:
        return self._renderer


def render_svg(plot: PlotSpec) -> bytes:
    """Render `plot` in the default style, regardless of the user's settings, with text in the browser's fonts."""
    settings = {"svg.fonttype": "none", "svg.hashsalt": "wilks"}
    settings |= dict.fromkeys(("text.color", "axes.labelcolor"), FOREGROUND_COLOR)
    with _STYLE_LOCK, style.context(["default", settings]):
        figure = Figure((0.85 * FIGURE_WIDTH, 0.9 * plot.height), _POINTS_PER_INCH, layout="constrained")
        renderer = _SvgCanvas(figure, file := io.StringIO()).get_renderer()
        render_plot(plot, figure.add_subplot())
        figure.draw(renderer)
        renderer.finalize()  # type: ignore[no-untyped-call]
    return file.getvalue().encode()


def _format_label(label: str, width: int = _MAX_LABEL_LENGTH, max_lines: int = 1) -> str:
    """Wrap `label` at `width`, abridge its middle if it exceeds `max_lines`, and escape Matplotlib's math markup."""
    text, max_length = escape_control_characters(label), width * max_lines
    if len(text) > max_length:
        text = f"{text[: max_length // 2]}…{text[-(max_length // 2 - 1) :]}"
    if len(text) > width:
        # Prefer line breaks at spaces, then before the level or second factor in a coefficient's name.
        words, lines = re.split(r"(?<= )|(?<=:)|(?=\[)", text), [""]
        for part in (word[start : start + width] for word in words for start in range(0, len(word), width)):
            lines[-1:] = [lines[-1] + part] if len(lines[-1] + part) <= width else [lines[-1].rstrip(), part]
        text = "\n".join(lines)
    return text.replace("$", r"\$") if matplotlib.rcParams["text.parse_math"] else text


def _draw_mark(ax: Axes, mark: Mark, color: Any) -> Any:
    """Draw `mark`, in a neutral color if `color` is None, and return its legend handle."""
    x, y, fill_color, line_color = mark.x, mark.y, color or SECONDARY_COLOR, color or FOREGROUND_COLOR
    match mark.style:
        case "band":
            return ax.fill_between(x, y, mark.extent, color=fill_color, alpha=0.17, linewidth=0, zorder=2)
        case "area":
            return ax.fill(x, y, color=fill_color, alpha=0.17, linewidth=0, zorder=2)[0]
        case "bars":  # One polygon, because a patch for each bar is slow to draw.
            vertices = (x[:, None] + np.multiply.outer(mark.extent, [-0.5, -0.5, 0.5, 0.5])).ravel()
            heights, edge_width = np.outer(y, [0, 1, 1, 0]).ravel(), 0.6 * (len(x) <= 100)
            return ax.fill(vertices, heights, fc=(fill_color, 0.32), ec="white", linewidth=edge_width, zorder=1.5)[0]
        case "spans":
            return ax.hlines(y, x, mark.extent, color=line_color, linewidth=2.0 if np.size(y) <= 60 else 0.9)
        case "whiskers":
            return ax.vlines(x, y, mark.extent, color=line_color, linewidth=1.6, zorder=3)
        case "ranges":
            return ax.vlines(x, y, mark.extent, color=line_color, linewidth=1.0, alpha=0.5, zorder=2.5)
    options = {**_LINE_STYLES[mark.style], "color": fill_color if mark.style in ("guide", "dashed") else line_color}
    if x is None or y is None:
        return ax.axhline(y, **options) if x is None else ax.axvline(x, **options)
    if mark.style in ("points", "rings", "^", "v") and np.size(x) > 150:
        options |= {"markersize": 3.0, "alpha": 0.6 if np.size(x) < 1000 else 0.35}
    return ax.plot(x, y, **options)[0]


def _set_scale(ax: Axes, axis_name: str, axis: Axis) -> None:
    set_scale: Any = ax.set_xscale if axis_name == "x" else ax.set_yscale
    if not isinstance(axis.scale, str):
        set_scale("function", functions=axis.scale)
    elif axis.scale == "log":
        set_scale("log")


def _set_category_ticks(ax: Axes, ticks: Sequence[tuple[float, str]]) -> None:
    """Label the rows of the y axis, with fewer lines, a smaller font or fewer labels until they do not overlap."""
    row_height = 0.9 * ax.bbox.height * _POINTS_PER_INCH / ax.figure.dpi / len(ticks)
    font_size = font_manager.FontProperties(size="small").get_size_in_points()
    max_lines = int(np.clip(row_height / (1.4 * font_size), 1, 3))
    stride = int(np.ceil(_MIN_TICK_FONT_SIZE / row_height))
    ticks, row_height = ticks[::stride], stride * row_height
    width = _TICK_LABEL_WIDTH if max_lines > 1 else 3 * _TICK_LABEL_WIDTH // 2
    labels = [_format_label(text, width, max_lines) for _, text in ticks]
    ax.yaxis.set_ticks([position for position, _ in ticks], labels, usetex=False)
    ax.yaxis.set_tick_params(labelsize=min(row_height / 1.1, font_size))


def _configure_axis(ax: Axes, axis_name: str, axis: Axis) -> None:
    """Set the label, limits and ticks of one axis."""
    target_axis = ax.xaxis if axis_name == "x" else ax.yaxis
    target_axis.set_label_text(_format_label(axis.label), usetex=False)
    if axis.ticks and axis.is_categorical and axis_name == "y":
        _set_category_ticks(ax, axis.ticks)
    elif axis.ticks is not None:
        labels = [_format_label(text, _TICK_LABEL_WIDTH) for _, text in axis.ticks]
        target_axis.set_ticks([position for position, _ in axis.ticks], labels, usetex=False)
    if axis.limits is not None:
        ax.set(**{f"{axis_name}lim": axis.limits})
    if axis.ticks is not None or axis.scale == "log":
        target_axis.set_minor_locator(ticker.NullLocator())
    if axis.scale == "integer":
        target_axis.set_major_locator(ticker.MaxNLocator(integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    elif axis.scale == "percent":
        target_axis.set_major_formatter(lambda fraction, _: f"{round(100 * fraction, 9) + 0:g}%")
    elif axis.scale == "log" and (decades := np.ptp(np.log10(target_axis.get_view_interval()))) < 0.9:
        target_axis.set_major_locator(ticker.MaxNLocator(6, steps=[1, 2, 5, 10]))
        target_axis.set_major_formatter(ticker.ScalarFormatter())
    elif axis.scale == "log":
        target_axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if decades < 2.5 else (1,)))
        target_axis.set_major_formatter("{x:g}")
