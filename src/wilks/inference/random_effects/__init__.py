"""The interval methods for models with random effects, whose accuracy is limited by the number of levels."""
