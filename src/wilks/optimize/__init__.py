"""Batched maximization, constrained profiles and divergence diagnosis, for any `Objective`."""
