"""Option parsing and output that the commands share."""

from __future__ import annotations

import json
import re
import sys
from argparse import Namespace
from collections.abc import Iterable
from typing import Any

from wilks.errors import DataError
from wilks.output.file_writer import write_atomically
from wilks.output.formatting import escape_control_characters
from wilks.output.serialization import to_json


def get_user_options(arguments: Namespace, *names: str) -> dict[str, Any]:
    """Return only the options that were given, so that defaults are defined once, in the Python functions."""
    return {name: value for name in names if (value := getattr(arguments, name, None)) is not None}


def get_interval_options(arguments: Namespace) -> dict[str, Any]:
    """Return the given options of `Fit.intervals`."""
    options = get_user_options(arguments, "method", "level", "side", "information", "rng", "replicates")
    return options if arguments.wald_link is None else options | {"link": arguments.wald_link}


def parse_assignments(texts: Iterable[str]) -> dict[str, str]:
    """Parse arguments of the form "a=1" and "a=1,b=2"."""
    pairs: dict[str, str] = {}
    for text in texts:
        for pair in re.split(r",(?=[^,=]+=)", text):
            name, equals, value = map(str.strip, pair.partition("="))
            if not (name and equals and value):
                raise DataError(f"{pair!r} is not of the form NAME=VALUE, such as shape=2.")
            if name in pairs:
                raise DataError(f"{name} is assigned twice.")
            pairs[name] = value
    return pairs


def parse_number_or_text(text: str) -> Any:
    """Return `text` as a float if it is one, and unchanged otherwise."""
    try:
        return float(text)
    except ValueError:
        return text


def parse_values(texts: Iterable[str]) -> dict[str, Any]:
    """Parse assignments of numbers. Other text is passed on, so that the library can name it in its error."""
    return {name: parse_number_or_text(text) for name, text in parse_assignments(texts).items()}


def format_json(record: Any) -> str:
    return json.dumps(to_json(record), indent=2, allow_nan=False)


def write_output(text: str, arguments: Namespace, inputs: Iterable[str] = ()) -> None:
    """Print `text`, or write it to --output unless that is one of `inputs`."""
    text = text.rstrip("\n") + "\n"
    if arguments.output is not None:
        write_atomically(arguments.output, text, inputs)
        return
    encoding = sys.stdout.encoding or "utf-8"
    sys.stdout.write(text.encode(encoding, "backslashreplace").decode(encoding))


def print_notes(notes: Iterable[str]) -> None:
    """Print `notes` to standard error."""
    for note in notes:
        print(f"wilks: note: {escape_control_characters(note)}", file=sys.stderr)
