"""Intervals and tests from the likelihood root, calibrated by the parametric bootstrap."""
