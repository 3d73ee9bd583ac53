"""What the NeRF and the splat model share."""
