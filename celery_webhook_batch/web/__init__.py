"""The customers' portal and API, as functions from a request to a response, with no framework.

A mount is the adapter in `contrib` that passes the requests of Django, Flask or FastAPI to these
functions.
"""
