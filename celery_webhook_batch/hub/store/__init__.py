"""All of the hub's SQL, written once for PostgreSQL, MariaDB, MySQL and SQLite.

`store.Store` has the operations. They run on a `database.Database`, which reaches Django or
SQLAlchemy through a `connector.Connector`. The store only stores: the rules are in the hub.
"""
