"""Progress of long computations, shown on standard error only if that is a terminal.

The outermost `show_progress` call owns the display: a spinner, which its outermost `track_progress` loop turns into a
bar. One background thread draws it, so a computation needs no loop to be visible, and a short call draws nothing.
"""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, NamedTuple, ParamSpec, TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_Parameters = ParamSpec("_Parameters")
_DISPLAY_DELAY_SECONDS = 1.0
_REFRESH_SECONDS = 0.2


class _Step(NamedTuple):
    description: str
    completed: int = 0
    total: int | None = None


@dataclass
class _Display:
    """The progress of one call. `lock` guards `bar` and `is_closed`."""

    step: _Step
    thread_id: int = field(default_factory=threading.get_ident)
    start_time: float = field(default_factory=time.monotonic)
    lock: threading.Lock = field(default_factory=threading.Lock)
    is_tracking: bool = False
    is_closed: bool = False
    bar: Any = None

    def refresh_bar(self) -> None:
        """Draw the current step, once the call has lasted long enough."""
        if (seconds := time.monotonic() - self.start_time) < _DISPLAY_DELAY_SECONDS:
            return
        from rich.console import Console
        from rich.progress import Progress

        with self.lock:
            if self.is_closed:
                return
            if self.bar is None:
                columns = Progress.get_default_columns()[:3]
                options: dict[str, Any] = {"transient": True, "auto_refresh": False, "redirect_stdout": False}
                self.bar = Progress(*columns, "{task.fields[elapsed]}", console=Console(stderr=True), **options)
                self.bar.start()
            for task_id in self.bar.task_ids:  # An update cannot reset a task's total to unknown.
                self.bar.remove_task(task_id)
            self.bar.add_task(**self.step._asdict(), elapsed=f"{seconds:.0f} s")

    def close_bar(self) -> None:
        with self.lock:
            self.is_closed = True
            if self.bar is not None:
                self.bar.stop()


_display: _Display | None = None
_refresh_thread: threading.Thread | None = None
_plain_stream: object = None
"""The last standard error that was not a terminal, which saves each call a system call."""
_STATE_LOCK = threading.Lock()


def _can_open_display() -> bool:
    global _plain_stream
    if (stream := sys.stderr) is None or stream is _plain_stream or _display is not None:
        return False
    if not getattr(stream, "isatty", bool)():
        _plain_stream = stream
    return stream is not _plain_stream


def _refresh_until_idle() -> None:
    """Redraw the open display. The thread outlives it, so that a loop of short calls does not start one for each."""
    global _refresh_thread
    while True:
        time.sleep(_REFRESH_SECONDS)
        with _STATE_LOCK:
            if (display := _display) is None:
                _refresh_thread = None
                return
        display.refresh_bar()


@contextmanager
def _open_display(description: str) -> Iterator[None]:
    """Own the display, unless another thread has just taken it."""
    global _display, _refresh_thread
    display = _Display(_Step(description))
    try:
        with _STATE_LOCK:
            _display = _display or display
            if _refresh_thread is None or not _refresh_thread.is_alive():
                _refresh_thread = threading.Thread(target=_refresh_until_idle, name="wilks-progress", daemon=True)
                _refresh_thread.start()
        yield
    finally:
        if _display is display:
            display.close_bar()
            _display = None


def show_progress(description: str) -> Callable[[Callable[_Parameters, _Result]], Callable[_Parameters, _Result]]:
    """Decorate an entry point, so that a call of more than a second shows `description` and its elapsed time."""

    def decorate(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
        @wraps(function)
        def call_with_display(*arguments: _Parameters.args, **keywords: _Parameters.kwargs) -> _Result:
            if not _can_open_display():
                return function(*arguments, **keywords)
            with _open_display(description):
                return function(*arguments, **keywords)

        return call_with_display

    return decorate


def track_progress(items: Iterable[_Item], description: str, total: int | None = None) -> Iterator[_Item]:
    """Yield `items`. The outermost such loop in a `show_progress` call counts them on its display."""
    if (display := _display) is None or display.is_tracking or display.thread_id != threading.get_ident():
        yield from items
        return
    outer_step, display.step, display.is_tracking = display.step, _Step(description, 0, total), True
    try:
        for completed_count, item in enumerate(items, 1):
            yield item
            display.step = _Step(description, completed_count, total)
    finally:
        display.step, display.is_tracking = outer_step, False
