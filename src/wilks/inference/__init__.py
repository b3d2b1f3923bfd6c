"""Frequentist and Bayesian inference on a fitted model: targets, intervals, tests and prediction."""
