"""The model of a log-likelihood that the user gives as a Python function."""

# Importing it registers the search with `find_maximum`, also on a Dask worker that has only unpickled a model.
from wilks.models.function import maximum as maximum
