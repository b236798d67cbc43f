"""The hub's access to its database."""
