"""From a folder of photos to a capture with poses. Needs the `photos` extra."""
