"""Studies of a procedure over repeated samples: coverage, efficiency, sampling distributions and sample size."""
