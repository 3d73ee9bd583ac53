"""Files on disk to cameras, photos and splits."""
