"""One reader for each way of storing poses. Each turns its files into a `Capture`."""
