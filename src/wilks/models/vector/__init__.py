"""The model of independent rows that are vectors."""
