"""The console: the web pages on which staff watch delivery, and act for any tenant.

Django's admin serves it with no set-up. To serve it elsewhere, include this package's `urls` module
in the project's URLs.
"""
