from sqlalchemy import create_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column
from sqlalchemy.pool import NullPool

from celery_webhook_batch import flush_app


class Base(DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "orders"
    id: Mapped[int] = mapped_column(primary_key=True)


def deliver(site, path=None):
    """Flush every endpoint that has waiting events, and return the data of all that has arrived."""
    for app_id in site.runtime.hub.store.app_ids("waiting"):
        flush_app(app_id)
    return [event["data"] for event in site.receiver.events(path)]


def in_autocommit(engine, set_in):
    """Return a second engine, with autocommit set in "SQLAlchemy" or "the driver"."""
    mode = {"isolation_level": None} if engine.name == "sqlite" else {"autocommit": True}
    options = (
        {"connect_args": mode} if set_in == "the driver" else {"isolation_level": "AUTOCOMMIT"}
    )
    return create_engine(engine.url, poolclass=NullPool, **options)
