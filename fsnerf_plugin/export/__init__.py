"""From a `Scene` to files that others can open. `files.export` writes them."""
