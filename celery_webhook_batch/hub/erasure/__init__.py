"""Erasure: removing events from the database and from Redis, so that they never come back."""
