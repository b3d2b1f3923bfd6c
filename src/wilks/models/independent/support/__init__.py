"""Maximum likelihood for families whose support depends on their parameters."""
