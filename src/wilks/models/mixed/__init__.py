"""Random effects for any family: the regression's rows, conditional on normal effects, integrated over the effects."""
