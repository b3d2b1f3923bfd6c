"""Inference at many prediction points at once: targets, their confidence limits, and prediction limits."""
