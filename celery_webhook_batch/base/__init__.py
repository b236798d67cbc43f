"""Small helpers that the whole package shares: JSON encoding, translation, paging and more."""
