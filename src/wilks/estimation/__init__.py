"""Estimators (`dispatch.ESTIMATORS`), the sandwich covariance, and the messages for a solution's status."""
