"""Readers, formulas and validation: from arrays, tables and files to an immutable `Dataset`."""
