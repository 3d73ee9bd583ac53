"""The `fsnerf` command."""
