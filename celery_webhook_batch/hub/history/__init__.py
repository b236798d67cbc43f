"""The requests that were made, and their attempts."""
