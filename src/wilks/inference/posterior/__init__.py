"""Posterior distributions. `marginals` selects a conjugate form, quadrature on a grid, or the Laplace approximation."""
