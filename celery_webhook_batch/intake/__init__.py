"""Takes events from the application's calls to Redis, at once or when a transaction commits."""
