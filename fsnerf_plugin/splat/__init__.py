"""The Gaussian splatting method."""
