"""The HTTP API with which customers manage their endpoints and poll for events.

To serve it, include this package's `urls` module in the project's URLs.
"""
