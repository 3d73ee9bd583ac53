"""What a run stores, and how that is read again: checkpoints, migrations, config files and the scene record."""
