"""The hub: the part of the package that keeps endpoints, events and the history in a database.

The hub holds every rule about stored endpoints and published events, and uses neither Django nor
SQLAlchemy directly. All of its SQL is in `store`.
"""
