"""The public functions and result classes, which connect the layers."""
