"""The likelihood of a mixture or of competing risks, and the search for its highest sound maximum."""
