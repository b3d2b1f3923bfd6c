"""Replicate data: drawing rows with their censoring, and running replicates in seeded chunks."""
