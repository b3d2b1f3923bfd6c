"""The likelihood of rows whose parameters move with covariates."""
