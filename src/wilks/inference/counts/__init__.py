"""Inference where the data are counts of events: few or none, or more variable than their family allows."""
