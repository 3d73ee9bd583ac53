"""Few-view NeRF and Gaussian splatting for nerfstudio. Every ns-* command imports this: keep it empty."""
