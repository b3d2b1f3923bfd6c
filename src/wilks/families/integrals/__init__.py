"""Distribution functions and moments computed from a log-density by adaptive quadrature."""
