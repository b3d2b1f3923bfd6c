"""Parsing of the command line, with one-line usage errors."""

from __future__ import annotations

import argparse
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from functools import partial
from typing import Any, NoReturn

from wilks import __version__
from wilks.cli.commands import COMMANDS
from wilks.errors import make_unknown_name_error

_MIN_SIMILARITY = 0.8
"""Of a suggested option. The leading dashes alone make unrelated options look similar to `difflib`."""
_SAVED_ANOVA_OPTIONS = ("file", "method", "rng", "replicates", "json", "csv", "output")
_EXAMPLES = """examples:
  wilks fit examples/bearings.csv life --family weibull
  wilks compare examples/bearings.csv life
  wilks fit --help"""


class _ArgumentParser(argparse.ArgumentParser):
    """Reports a usage error on one line."""

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message.rstrip('.')}. See {self.prog} --help.\n")


class _StoreOnceAction(argparse.Action):
    """Stores one value, and rejects a repeated option instead of silently keeping the last."""

    def __call__(self, parser: argparse.ArgumentParser, namespace: Any, value: Any, option: str | None = None) -> None:
        if getattr(namespace, self.dest) is not self.default:
            parser.error(f"{option} can be given only once")
        setattr(namespace, self.dest, value)


def parse_arguments(argv: Sequence[str]) -> argparse.Namespace:
    """Parse `argv`. In the result, `handler` is "module.function" and `command_line` is the text for a report."""
    if not argv or argv[0] not in COMMANDS:
        _exit_without_command(argv)
    command = COMMANDS[argv[0]]
    parser = _create_parser(f"wilks {argv[0]}", f"{command.summary[0].upper()}{command.summary[1:]}.")
    parser.set_defaults(handler=command.handler)
    command.configure_parser(parser)
    arguments, unrecognized = parser.parse_known_intermixed_args(argv[1:])
    if unrecognized:
        parser.error(_describe_unexpected_argument(unrecognized[0], parser))
    if argv[0] == "anova":
        _validate_anova_arguments(parser, arguments)
    arguments.command_line = shlex.join(["wilks", *_strip_directories(argv, arguments)])
    return arguments


def _exit_without_command(argv: Sequence[str]) -> NoReturn:
    """Print the help or the version, or report that the command is unknown."""
    command_list = "".join(f"\n  {name:10}{command.summary}" for name, command in COMMANDS.items())
    parser = _create_parser(
        "wilks", f"Likelihood inference: fits with intervals that cover.\n\ncommands:{command_list}"
    )
    parser.usage, parser.epilog = "wilks COMMAND [options]", _EXAMPLES
    parser.add_argument("--version", action="version", version=f"wilks {__version__}")
    parser.parse_known_args(argv[:1] or ["--help"])
    parser.error(str(make_unknown_name_error("command", argv[0], COMMANDS)))


def _validate_anova_arguments(parser: _ArgumentParser, arguments: argparse.Namespace) -> None:
    """Require --family with a formula. Without a formula, FILE is a saved fit, whose model no option can change."""
    if arguments.response is not None:
        if arguments.family is None:
            parser.error("the following arguments are required: -f/--family")
        return
    for action in parser._actions:
        if action.dest not in _SAVED_ANOVA_OPTIONS and getattr(arguments, action.dest, None) not in (None, []):
            parser.error(f"{action.option_strings[-1]} needs a formula; without one, FILE is a saved fit")


def _strip_directories(argv: Sequence[str], arguments: argparse.Namespace) -> Iterator[str]:
    """Yield `argv` with each path reduced to its file name, so that a shared report reveals no directory."""
    paths = [path for name in ("file", "output", "report", "save") if (path := getattr(arguments, name, None))]
    file_names = {
        prefix + path: prefix + os.path.basename(os.path.abspath(path))
        for path in paths
        for prefix in ("", "-o", "-o=", "--output=", "--report=", "--save=")
    }
    return (file_names.get(argument, argument) for argument in argv)


def _create_parser(name: str, description: str) -> _ArgumentParser:
    """Create a parser that rejects abbreviated and repeated options."""
    formatter_class = partial(argparse.RawDescriptionHelpFormatter, max_help_position=30)
    parser = _ArgumentParser(name, description=description, formatter_class=formatter_class, allow_abbrev=False)
    parser.register("action", None, _StoreOnceAction)
    parser._negative_number_matcher = re.compile(r"-(\.?\d|inf$)")  # -inf and -1e3 are values, not options.
    return parser


def _describe_unexpected_argument(argument: str, parser: argparse.ArgumentParser) -> str:
    """Return the error message for an argument that `parser` does not accept."""
    if not argument.startswith("-"):
        return f"unexpected argument {argument!r}. Put quotes around a formula or a name that contains spaces"
    nearest = get_close_matches(argument.partition("=")[0], parser._option_string_actions, 1, _MIN_SIMILARITY)
    return f"unknown option {argument!r}" + (f" (did you mean {nearest[0]}?)" if nearest else "")
