"""Training photos to depth and points."""
