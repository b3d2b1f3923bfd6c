"""Public plotting functions that take several results."""

from wilks.output.plots import plot, plot_coverage

__all__ = ["plot", "plot_coverage"]
