"""Expressions: parsed safely, differentiated, and emitted as NumPy kernels."""
