"""From the training photos to the depth and points that both models start from."""
