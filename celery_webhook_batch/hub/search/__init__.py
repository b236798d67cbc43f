"""Finding events by their words and values."""
