"""The entry point: run one command, and convert any exception to one message and an exit status."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from wilks.cli.arguments import parse_arguments
from wilks.errors import WilksError
from wilks.output.formatting import escape_control_characters

_EXIT_FAILURE, _EXIT_INTERRUPTED, _EXIT_BROKEN_PIPE = 1, 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line `argv`, by default that of the process, and return the exit status."""
    try:
        status = _run_command(sys.argv[1:] if argv is None else argv)
        sys.stdout.flush()
    except KeyboardInterrupt:
        _print_diagnostic("interrupted")
        return _EXIT_INTERRUPTED
    except BrokenPipeError:
        # Python flushes standard output once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _EXIT_BROKEN_PIPE
    except (WilksError, OSError) as error:
        _print_diagnostic(f"error: {error}")
    except MemoryError:
        _print_diagnostic("error: out of memory. Use fewer rows, groups or replicates.")
    except Exception as error:
        if os.environ.get("WILKS_TRACEBACK"):
            raise
        _print_diagnostic(f"internal error: {error!r}. Please report it, with the output under WILKS_TRACEBACK=1.")
    else:
        return status
    return _EXIT_FAILURE


def _run_command(argv: Sequence[str]) -> int:
    """Parse `argv` and call the handler of its command, printing each warning as one line."""
    try:
        arguments = parse_arguments(argv)
    except SystemExit as exit_request:
        return int(exit_request.code or 0)
    module, _, function = arguments.handler.partition(".")
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: _print_diagnostic(f"warning: {message}")
        getattr(import_module(f"wilks.cli.{module}"), function)(arguments)
    return 0


def _print_diagnostic(message: str) -> None:
    print("\n".join(map(escape_control_characters, f"wilks: {message}".split("\n"))), file=sys.stderr)
