"""Batched numerical building blocks: arrays, linear algebra, root finding, quadrature and threads."""
