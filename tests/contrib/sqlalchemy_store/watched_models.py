"""The mapped classes that the tests of `watch` use."""

import enum

import sqlalchemy as sa
from sqlalchemy import Column, ForeignKey, Integer, String
from sqlalchemy.ext.mutable import MutableDict
from sqlalchemy.orm import DeclarativeBase, backref, column_property, deferred, relationship


class Model(DeclarativeBase):
    pass


class Shop(Model):
    __tablename__ = "w_shops"
    id = Column(String(20), primary_key=True)
    sales = relationship("Sale", backref="shop")


class Sale(Model):
    __tablename__ = "w_sales"
    id = Column(Integer, primary_key=True)
    shop_id = Column(ForeignKey("w_shops.id"))
    status = Column("state", String(20), server_default="new", nullable=False)
    n = Column(Integer)
    total = Column(sa.Numeric(10, 2))
    note = deferred(Column(String(20)))
    secret = Column(String(20))
    revision = Column(Integer, default=0, onupdate=sa.text("revision + 1"))
    tags = Column(MutableDict.as_mutable(sa.JSON))
    extra = Column(sa.JSON)
    double = column_property(n * 2)
    lines = relationship(
        "Line", cascade="all, delete-orphan", backref=backref("sale", lazy="raise")
    )


class Line(Model):
    __tablename__ = "w_lines"
    id = Column(Integer, primary_key=True)
    sale_id = Column(ForeignKey("w_sales.id"))
    n = Column(Integer)
    parts = relationship("Part", cascade="all", lazy="joined")


class Part(Model):
    __tablename__ = "w_parts"
    id = Column(Integer, primary_key=True)
    line_id = Column(ForeignKey("w_lines.id"))


class Stock(Model):
    __tablename__ = "w_stock"
    shop = Column(String(20), primary_key=True)
    sku = Column("article", Integer, primary_key=True, autoincrement=False)
    n = Column(Integer)


class Node(Model):
    __tablename__ = "w_nodes"
    id = Column(Integer, primary_key=True)
    next_id = Column(ForeignKey("w_nodes.id", ondelete="SET NULL"))
    next = relationship("Node", remote_side=id, post_update=True)


class Person(Model):
    __tablename__ = "w_people"
    id = Column(Integer, primary_key=True)
    kind = Column(String(20))
    shop = Column(String(20))
    name = Column(String(20))
    __mapper_args__ = {"polymorphic_on": kind, "polymorphic_identity": "person"}


class Clerk(Person):
    __tablename__ = "w_clerks"
    id = Column(ForeignKey("w_people.id"), primary_key=True)
    desk = Column(Integer)
    floor = column_property(desk + 100)
    __mapper_args__ = {"polymorphic_identity": "clerk"}


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Words(sa.TypeDecorator):
    impl, cache_ok = String(50), True

    def process_bind_param(self, value, dialect):
        return value and " ".join(value)

    def process_result_value(self, value, dialect):
        return value and value.split()


class Sample(Model):
    __tablename__ = "w_samples"
    id = Column(sa.Uuid, primary_key=True)
    colour = Column(sa.Enum(Colour, native_enum=False))
    price = Column(sa.Numeric(10, 2))
    ratio = Column(sa.Float)
    wait = Column(sa.Interval)
    at = Column(sa.DateTime)
    day = Column(sa.Date)
    flag = Column(sa.Boolean)
    blob = Column(sa.LargeBinary)
    words = Column(Words)
    numbers = Column(sa.ARRAY(Integer).with_variant(sa.JSON, "sqlite", "mysql"))
