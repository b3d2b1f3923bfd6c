"""The `wilks` command."""
