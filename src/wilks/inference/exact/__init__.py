"""Exact inference from the pivots that families declare."""
