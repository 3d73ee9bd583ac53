"""A finished run to files that others can open. `run.open_run` reads it, and `files.export` writes them."""
