"""The model of several independent data sets whose likelihoods share parameters."""
