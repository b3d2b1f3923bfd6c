"""Public functions that export a result."""

from wilks.output.presentation import to_csv

__all__ = ["to_csv"]
