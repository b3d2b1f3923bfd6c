"""Design matrices, from a regression's formulas and arrays."""
