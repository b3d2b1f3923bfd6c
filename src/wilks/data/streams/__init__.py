"""Inputs that are processed in chunks: large files and Dask collections."""
