"""Settings and endpoints: their names, defaults and validation."""
