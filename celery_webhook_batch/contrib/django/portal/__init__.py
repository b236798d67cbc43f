"""The portal: the web pages on which customers manage their endpoints.

To serve it, include this package's `urls` module in the project's URLs.
"""
