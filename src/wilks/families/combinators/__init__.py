"""Families that are composed of others: point masses, mixtures and competing risks."""
