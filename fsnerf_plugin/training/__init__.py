"""The training loop: trainer, pipeline, datamanagers, budgets and ranks."""
