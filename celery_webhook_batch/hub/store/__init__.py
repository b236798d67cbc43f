"""The store: all of the hub's SQL, written once for PostgreSQL, MariaDB, MySQL and SQLite.

`store.Store` has the operations. They run on a `database.Database`, which gets its connections from
Django or SQLAlchemy through a `connector.Connector`. The store only reads and writes rows. The
business rules are in the rest of the hub.
"""
