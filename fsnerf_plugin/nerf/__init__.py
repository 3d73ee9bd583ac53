"""The radiance field method."""
