"""Families of distributions, each declared once by its log-density.

Three classes build on each other, so that no algorithm imports the class that calls it: `Density` is the immutable
declaration, `CoreFamily` adds parsing and distribution functions, and the public `Family` adds theory and formulas.
"""
