"""The neural radiance field."""
