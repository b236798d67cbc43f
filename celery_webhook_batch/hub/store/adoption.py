"""Queries on the one row that says which database this is. `hub/adoption.py` explains its use."""

from typing import NamedTuple

from .database import Database

#: A subquery for the database's token, which is NULL if the database has none.
TOKEN = "(SELECT token FROM @adoption WHERE id = 1)"


class Adoption(NamedTuple):
    """The two values that distinguish the original database from a copy of it.

    `token` is a random string that Redis holds too. `identity` is the database's address, name and
    server id, as a worker last saw them.
    """

    token: str
    identity: str


class Adoptions:
    """The store's operations that tell a database from its copies."""

    db: Database

    def adoption(self) -> Adoption | None:
        rows = self.db.select(Adoption._fields, "FROM @adoption WHERE id = 1")
        return Adoption._make(rows[0]) if rows else None

    def add_adoption(self, token: str, identity: str) -> Adoption:
        """Save the token and identity, unless another process has already saved a token.

        Return the token and identity that the database has afterwards.
        """
        row = {"id": 1, "token": token, "identity": identity}
        self.db.execute(self.db.dialect.insertion_unless_present("adoption", row))
        return self.adoption() or Adoption(token, identity)

    def replace_adoption(self, token: str, identity: str) -> None:
        with self.db.transaction():
            self.add_adoption(token, identity)
            self.db.update("adoption", [1], {"token": token, "identity": identity})

    def save_identity(self, token: str, identity: str) -> None:
        """Record the database's identity, provided that the database still has this token."""
        text = "UPDATE @adoption SET identity = :identity WHERE token = :token"
        self.db.run(text, identity=identity, token=token)

    def identity(self) -> str:
        """Return the database's address, name and server id, as this process sees them."""
        db = self.db
        [name], server_id = db.column(db.dialect.database_name), db.dialect.server_id(db.column)
        address = db.connector.address().lower()
        return f"{name}{address and f' at {address}'}{server_id and f' (server {server_id})'}"

    def has_endpoints(self) -> bool:
        return bool(self.db.column("SELECT id FROM @endpoints LIMIT 1"))
