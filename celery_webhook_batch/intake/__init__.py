"""Takes events from a call to Redis: at once, or when the caller's transaction commits."""
