"""The model of independent rows that share their parameters within each group."""
