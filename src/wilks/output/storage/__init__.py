"""Saved fits: the container file, and the JSON form of arguments."""
