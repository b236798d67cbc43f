"""Published events: storing them, handing them to workers, and serving them to pollers."""
