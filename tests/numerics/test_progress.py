"""A long call shows progress on a terminal, and nowhere else."""

import io
import sys
import time

import pytest

from wilks.numerics import progress
from wilks.numerics.progress import show_progress, track_progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture(autouse=True)
def shorten_delays(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(progress, "_DISPLAY_DELAY_SECONDS", 0)
    monkeypatch.setattr(progress, "_REFRESH_SECONDS", 0.005)


def wait_until_shown(stream, text, timeout=20):
    deadline = time.monotonic() + timeout
    while text not in stream.getvalue() and time.monotonic() < deadline:
        time.sleep(0.005)
    assert text in stream.getvalue()


def test_a_call_and_its_outermost_loop_are_shown(monkeypatch):
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())

    @show_progress("Fitting")
    def run_nested_loops():
        wait_until_shown(terminal, "Fitting")
        for index in track_progress(range(2), "Families", 2):
            for _ in track_progress(range(2), "Bootstrap", 2):
                wait_until_shown(terminal, "50%" if index else "Families")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_nested_loops()
    assert "Bootstrap" not in terminal.getvalue()
    assert sys.stderr is terminal


def test_nothing_is_written_to_a_pipe(monkeypatch):
    monkeypatch.setattr(sys, "stderr", pipe := io.StringIO())
    assert (
        show_progress("Fitting")(lambda: [time.sleep(0.02) for _ in track_progress(range(2), "Loop")])() == [None] * 2
    )
    assert pipe.getvalue() == ""
