"""Nonlinear formulas: a family whose modeled parameter is an expression in covariates and coefficients."""
