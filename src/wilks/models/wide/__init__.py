"""Regression with wide factors, in time and memory that are linear in the rows."""
