"""Fixtures that run the command in this process."""

import io
import json
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from wilks.cli.main import main


@pytest.fixture
def run_command(tmp_path, monkeypatch, capsys):
    """Return a function that runs a command line beside the examples, giving its status, stdout and stderr."""
    shutil.copytree(Path(__file__).parents[2] / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WILKS_TRACEBACK", "1")

    def run_line(line, stdin=b""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        return main(shlex.split(line)), *capsys.readouterr()

    return run_line


@pytest.fixture
def run_json(run_command):
    def run_line(line, stdin=b""):
        status, output, errors = run_command(f"{line} --json", stdin)
        assert (status, errors) == (0, "")
        return json.loads(output, parse_constant=pytest.fail)

    return run_line
