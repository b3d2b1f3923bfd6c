"""Python source text that reproduces a call from its recorded arguments."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from wilks.data.rows import Between
from wilks.output.summary import LINE_WIDTH


class CallFormatter:
    """Formats calls. A value with no literal, such as an array, becomes a name that is listed in `placeholders`."""

    def __init__(self) -> None:
        self.placeholders: list[str] = []

    def format_call(self, function: str, positional: Mapping[str, Any], keywords: Mapping[str, Any]) -> list[str]:
        """Return the lines of a call, with one argument on each if it exceeds `LINE_WIDTH`."""
        arguments = [self._format_value(value, name) for name, value in positional.items()]
        arguments += [f"{name}={self._format_value(value, name)}" for name, value in keywords.items()]
        line = f"{function}({', '.join(arguments)})"
        if len(line) <= LINE_WIDTH:
            return [line]
        return [f"{function}(", *(f"    {argument}," for argument in arguments), ")"]

    def _format_value(self, value: Any, name: str) -> str:
        """Return a literal for `value`, or a placeholder derived from `name`."""
        value = value.item() if isinstance(value, np.generic) else value
        if isinstance(value, str):
            text = repr(value)
            return text if '"' in value or "'" in value else f'"{text[1:-1]}"'
        if isinstance(value, float) and not math.isfinite(value):
            return f'float("{value}")'
        if value is None or isinstance(value, int | float):
            return repr(value)
        if isinstance(value, Between):
            lower, upper = self._format_value(value.lower, "lower"), self._format_value(value.upper, "upper")
            return f"wilks.between({lower}, {upper})"
        if isinstance(value, Mapping):
            pairs = (": ".join(self._format_value(part, name) for part in pair) for pair in value.items())
            return f"{{{', '.join(pairs)}}}"
        if isinstance(value, list):
            return f"[{', '.join(self._format_value(item, name) for item in value)}]"
        if isinstance(value, tuple):
            return f"({', '.join(self._format_value(item, name) for item in value)})"
        placeholder = name + (f"_{count + 1}" if (count := sum(p.startswith(name) for p in self.placeholders)) else "")
        self.placeholders.append(placeholder)
        return placeholder
