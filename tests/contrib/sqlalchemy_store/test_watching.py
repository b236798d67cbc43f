"""`watch` publishes what a session's flush or a bulk statement did to the stored rows."""

import asyncio
import json
from concurrent.futures import wait
from contextlib import ExitStack, contextmanager, suppress
from datetime import date, datetime, timedelta
from decimal import Decimal
from functools import partial
from uuid import UUID

import jsonschema
import pytest
import sqlalchemy as sa
from sqlalchemy import create_engine, delete, event, insert, select, update
from sqlalchemy.exc import IntegrityError
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session, registry, relationship, with_loader_criteria
from sqlalchemy.orm.attributes import flag_modified

from celery_webhook_batch import ConfigurationError, InvalidEvent
from celery_webhook_batch.config import watched_types
from celery_webhook_batch.contrib.sqlalchemy import not_watching, watch
from celery_webhook_batch.contrib.sqlalchemy.tables import events_table
from celery_webhook_batch.contrib.sqlalchemy.watching_columns import value_type
from celery_webhook_batch.testing import capture_events
from tests.support.docs import run_example

from .helpers import deliver, in_autocommit
from .watched_models import (
    Clerk,
    Colour,
    Line,
    Model,
    Node,
    Part,
    Person,
    Sale,
    Sample,
    Shop,
    Stock,
)

pytestmark = pytest.mark.filterwarnings("ignore:Dialect sqlite.*Decimal")
ASYNC_DRIVERS = {"sqlite": "aiosqlite", "postgresql": "asyncpg", "mysql": "aiomysql"}


@pytest.fixture(scope="module")
def tables(engine):
    Model.metadata.create_all(engine)
    yield
    Model.metadata.drop_all(engine)


@pytest.fixture(autouse=True)
def shops(tables, site, engine, make_endpoint):
    """Start with the shops `a` and `b`, each with an endpoint, and with sale 1 in shop `a`."""
    with engine.begin() as connection:
        for table in reversed(Model.metadata.sorted_tables):
            connection.execute(table.delete())
        connection.execute(insert(Shop), [{"id": "a"}, {"id": "b"}])
        connection.execute(insert(Sale).values(id=1, shop_id="a", n=7, total=1, tags={}, extra=[]))
    make_endpoint("a", "/a"), make_endpoint("b", "/b")


@pytest.fixture
def watching():
    """Return a form of `watch` that has defaults, and that disconnects after the test."""
    with ExitStack() as stack:

        def start(model=Sale, *fields, tenant="shop_id", prefix=None, **options):
            prefix = prefix or model.__name__.lower()
            watched = watch(model, prefix, tenant=tenant, fields=fields or ["n"], **options)
            stack.callback(watched.disconnect)
            return watched

        yield start


@pytest.fixture
def published(engine, session):
    """Return a function that commits, checks the new events against their schemas, and lists them.

    Each is `(tenant, type, object)`, and an update also has `previous`, or else `changed`.
    """
    seen = []

    def commit_and_list():
        session.commit()
        table = events_table()
        with engine.connect() as connection:
            query = select(table.c.tenant, table.c.body).order_by(table.c.id).offset(len(seen))
            rows = connection.execute(query).all()
        for tenant, body in rows:
            kind, data = (sent := json.loads(body))["type"], sent["data"]
            jsonschema.Draft202012Validator(watched_types.merged_with(None)[kind].schema).validate(
                data
            )
            details = [data.get("previous", data["changed"])] if "changed" in data else []
            seen.append((tenant, kind, data["object"], *details))
        return seen[len(seen) - len(rows) :]

    return commit_and_list


@contextmanager
def statements(engine):
    def record(connection, cursor, statement, *_):
        found.append(statement)

    found = []
    event.listen(engine, "before_cursor_execute", record)
    yield found
    event.remove(engine, "before_cursor_execute", record)


def shop_of_line(line):
    return line.sale.shop.id


def test_the_life_of_an_object_reaches_its_tenants_endpoint(site, session, watching):
    watching(Sale, "status", "total")
    session.add(sale := Sale(id=2, shop_id="a", total=5, secret="hidden"))
    session.commit()
    sale.status = "paid"
    session.commit()
    with session.no_autoflush:
        sale.total = 99  # This is never stored.
        session.delete(sale)
    session.commit()
    paid = {"id": 2, "status": "paid", "total": "5.00"}
    assert deliver(site, "/a") == [
        {"object": {**paid, "status": "new"}},
        {"object": paid, "changed": ["status"], "previous": {"status": "new"}},
        {"object": paid},
    ]
    assert deliver(site, "/b") == []


def test_values_that_are_stored_the_same_are_no_change(session, watching, published):
    watching(Sale, "n", "total", "extra")
    sale = session.get(Sale, 1)
    sale.n, sale.total, sale.secret = "7", Decimal("1.001"), "not watched"
    flag_modified(sale, "extra")
    assert published() == []


@pytest.mark.parametrize("how", ["expired", "refreshed", "merged", "stale", "detached"])
def test_previous_is_the_stored_value(session, sql, watching, published, how):
    watching(Sale, "n", "note")
    sale = session.get(Sale, 1)
    sql("UPDATE w_sales SET n = 8, note = 'old'")
    if how in ("expired", "refreshed"):
        (session.expire if how == "expired" else session.refresh)(sale)
    elif how == "merged":
        sale = session.merge(Sale(id=1))
    elif how == "detached":
        session.close()
    sale.n, sale.note = Sale.n + 1, "new"
    session.add(sale)
    assert published() == [
        ("a", "sale.updated", {"id": 1, "n": 9, "note": "new"}, {"n": 8, "note": "old"})
    ]


def test_a_stale_instance_that_repeats_anothers_write_publishes_nothing(
    session, sql, watching, published
):
    watching()
    sale = session.get(Sale, 1)
    sql("UPDATE w_sales SET n = 8")
    sale.n = 8
    assert published() == []


def test_onupdate_and_json_that_is_changed_in_place(session, watching, published):
    watching(Sale, "revision", "tags", "extra")
    sale = session.get(Sale, 1)
    sale.tags["x"] = 1
    sale.extra.append(2)
    flag_modified(sale, "extra")
    now = {"id": 1, "revision": 1, "tags": {"x": 1}, "extra": [2]}
    assert published() == [("a", "sale.updated", now, {"revision": 0, "tags": {}, "extra": []})]


def test_a_change_by_a_later_listener_counts(session, watching, published):
    def set_n(mapper, connection, sale):
        sale.n = 8

    watching()
    event.listen(Sale, "before_update", set_n)
    try:
        sale = session.get(Sale, 1)
        sale.lines.append(Line())
        assert published() == [("a", "sale.updated", {"id": 1, "n": 8}, {"n": 7})]
    finally:
        event.remove(Sale, "before_update", set_n)


@pytest.mark.parametrize("tenant", ["shop_id", lambda sale: sale.shop.id], ids=["name", "function"])
@pytest.mark.parametrize("how", ["column", "parent", "collection"])
def test_on_a_move_neither_tenant_sees_the_others_values(session, watching, published, tenant, how):
    watching(tenant=tenant, data=lambda sale: [sale.shop.id, sale.n, sale.double])
    sale, shop = session.get(Sale, 1), session.get(Shop, "b")
    assert (sale.shop.id, shop.sales) == ("a", [])
    sale.n = 8
    if how == "collection":
        shop.sales.append(sale)
    else:
        setattr(sale, *(("shop_id", "b") if how == "column" else ("shop", shop)))
    assert published() == [("a", "sale.deleted", ["a", 7, 14]), ("b", "sale.created", ["b", 8, 16])]


def test_an_object_whose_parent_moves_in_the_same_flush_moves_too(session, watching, published):
    session.add(line := Line(id=1, sale_id=1, n=1))
    sale = session.get(Sale, 1)
    session.flush()
    watching(Line, tenant=shop_of_line)
    sale.shop_id, line.n = "b", 2
    assert published() == [
        ("a", "line.deleted", {"id": 1, "n": 1}),
        ("b", "line.created", {"id": 1, "n": 2}),
    ]


def test_a_child_that_loses_its_tenant_is_deleted_and_then_silent(session, watching, published):
    watching()
    session.delete(session.get(Shop, "a"))
    assert published() == [("a", "sale.deleted", {"id": 1, "n": 7})]
    session.get(Sale, 1).n = 8
    assert published() == []


@pytest.mark.parametrize("how", ["cascade", "orphan"])
def test_functions_see_the_related_rows_of_a_deleted_object(session, watching, published, how):
    session.add(line := Line(id=1, sale_id=1, parts=[Part(id=5)]))
    session.commit()
    watching(Line, tenant=shop_of_line, data=lambda line: [part.id for part in line.parts])
    watching(Part, "line_id", tenant=lambda part: "b")
    sale = session.get(Sale, 1)
    session.delete(sale) if how == "cascade" else sale.lines.remove(line)
    assert published() == [
        ("b", "part.deleted", {"id": 5, "line_id": 1}),
        ("a", "line.deleted", [5]),
    ]


@pytest.mark.parametrize("how", ["deleted", "orphan"])
def test_a_delete_and_an_insert_of_one_key_in_one_flush(session, watching, published, how):
    session.add(old := Line(id=1, sale_id=1, n=1))
    sale = session.get(Sale, 1)
    assert sale.lines == [old]
    watching(Line, tenant=lambda line: "a")
    if how == "deleted":
        session.delete(old)
        session.add(Line(id=1, n=2))
    else:
        sale.lines = [Line(id=1, n=2)]
    assert published() == [
        ("a", "line.deleted", {"id": 1, "n": 1}),
        ("a", "line.created", {"id": 1, "n": 2}),
    ]


def test_a_composite_key_that_changes_or_is_given_as_text(session, watching, published):
    watching(Stock, tenant="shop")
    session.add_all([stock := Stock(shop="a", sku=1, n=1), Stock(shop="b", sku=1, n=5)])
    session.flush()
    stock.sku = 2
    first = {"shop": "a", "sku": 1, "n": 1}
    assert published() == [
        ("a", "stock.created", first),
        ("b", "stock.created", {"shop": "b", "sku": 1, "n": 5}),
        ("a", "stock.deleted", first),
        ("a", "stock.created", {**first, "sku": 2}),
    ]
    watching()
    session.add(Sale(id="2", shop_id="a"))
    assert published() == [("a", "sale.created", {"id": 2, "n": None})]


def test_foreign_keys_that_are_written_by_post_update(session, watching, published):
    watching(Node, "next_id", tenant=lambda node: "a")
    session.add_all([first := Node(id=1), second := Node(id=2)])
    first.next = second
    assert [event[2] for event in published()] == [
        {"id": 1, "next_id": 2},
        {"id": 2, "next_id": None},
    ]
    second.next = first
    assert published() == [("a", "node.updated", {"id": 2, "next_id": 1}, {"next_id": None})]
    assert second.next is first
    session.delete(second)
    assert published() == [("a", "node.deleted", {"id": 2, "next_id": 1})]


@pytest.mark.parametrize("tenant", ["shop", lambda person: person.shop], ids=["name", "function"])
def test_each_subclass_publishes_once(session, watching, published, tenant, request):
    watching(Person, "name", tenant=tenant)
    clerks = watching(Clerk, "desk", tenant=tenant)
    name = f"Guest_{request.node.callspec.id}"
    guest = type(name, (Person,), {"__mapper_args__": {"polymorphic_identity": name}})
    session.add_all([guest(id=1, shop="a"), clerk := Clerk(id=2, shop="a", desk=1)])
    assert sorted((kind, sent["id"]) for _, kind, sent in published()) == [
        ("clerk.created", 2),
        ("person.created", 1),
        ("person.created", 2),
    ]
    clerk.desk = 2
    assert published() == [("a", "clerk.updated", {"id": 2, "desk": 2}, {"desk": 1})]
    clerk.name = "Ann"
    assert published() == [("a", "person.updated", {"id": 2, "name": "Ann"}, {"name": None})]
    with clerks.track(session, Clerk.name == "Ann"):
        session.execute(update(Clerk.__table__).values(desk=3))
    assert published() == [("a", "clerk.updated", {"id": 2, "desk": 3}, {"desk": 2})]
    session.delete(clerk)
    assert sorted(event[1] for event in published()) == ["clerk.deleted", "person.deleted"]


def test_a_data_function_sees_a_subclasss_columns(session, watching, published):
    people = watching(Person, "name", tenant="shop", data=lambda clerk: [clerk.desk, clerk.floor])
    session.add(Clerk(id=1, shop="a", desk=2))
    with people.track(session, Person.id == 1):
        session.execute(update(Person).values(name="Ann"))
    assert [event[2] for event in published()] == [[2, 102], [2, 102]]


@pytest.mark.parametrize("loading", ["with_polymorphic", "inline", "selectin"])
def test_polymorphic_loading_options(session, watching, published, loading):
    base, subclass = type("Base", (), {}), {"polymorphic_load": loading}
    options = {"polymorphic_on": "kind", "polymorphic_identity": "person"}
    if loading == "with_polymorphic":
        options, subclass = {**options, "with_polymorphic": "*"}, {}
    (mappers := registry()).map_imperatively(base, Person.__table__, **options)
    clerk = type("Sub", (base,), {})
    mappers.map_imperatively(
        clerk, Clerk.__table__, inherits=base, polymorphic_identity="clerk", **subclass
    )
    session.add_all([Person(id=1, shop="a"), Clerk(id=2, shop="a", desk=5)])
    people = watching(base, "name", tenant="shop", data=lambda person: getattr(person, "desk", 0))
    with people.track(session, base.shop == "a"):
        session.execute(update(Person).values(name="Ann"))
    for person in session.scalars(select(base)).all():
        person.name = "Bo"
    assert [event[2] for event in published()] == [0, 5, 0, 5]


def test_column_types_are_sent_as_their_schemas_say(session, watching, published):
    given_and_sent = {
        "colour": ("RED", Colour.RED.value),
        "price": (1.5, "1.50"),
        "ratio": (2, 2.0),
        "wait": (timedelta(minutes=90), "PT1H30M"),
        "at": (datetime(2025, 1, 2, 3, 4), "2025-01-02T03:04:00"),
        "day": (date(2025, 1, 2), "2025-01-02"),
        "flag": (1, True),
        "blob": (b"hello", "aGVsbG8="),
        "words": (("a", "b"), ["a", "b"]),
        "numbers": ([[1, None]], [[1, None]]),
    }
    watching(Sample, *given_and_sent, tenant=lambda sample: "a")
    session.add(sample := Sample(id=UUID(int=1)))
    session.flush()
    for name, (given, _) in given_and_sent.items():
        setattr(sample, name, given)
    sent = {"id": str(sample.id), **{name: pair[1] for name, pair in given_and_sent.items()}}
    assert published()[1] == ("a", "sample.updated", sent, dict.fromkeys(given_and_sent))


@pytest.mark.parametrize(
    ("sql_type", "valid", "invalid"),
    [
        (sa.Enum(Colour), "red", "RED"),
        (sa.Enum("x", "y"), "x", None),
        (sa.Numeric(), "1.5", 1.5),
        (sa.Numeric(asdecimal=False), 1.5, "1.5"),
        (sa.Interval(), "PT1H", 3600),
        (sa.BigInteger().with_variant(sa.Integer, "sqlite"), 1, "1"),
        (sa.ARRAY(sa.Integer), [[1], None], ["1"]),
        (sa.ARRAY(sa.Integer, dimensions=2), [[1, None]], [1]),
    ],
)
def test_a_columns_schema_is_specific(sql_type, valid, invalid):
    schema = value_type(sa.Column("x", sql_type, nullable=False)).schema
    validator = jsonschema.Draft202012Validator(schema)
    assert (validator.is_valid(valid), validator.is_valid(invalid)) == (True, False)


def test_only_committed_flushes_publish(session, watching, published):
    watching()
    sale = session.get(Sale, 1)
    sale.n = 100
    session.flush()
    session.rollback()
    sale.n = 101
    session.add(Shop(id="a"))
    with pytest.raises(IntegrityError):
        session.flush()
    session.rollback()
    sale.n = 8
    session.scalar(select(Shop))  # This flushes.
    with suppress(ZeroDivisionError), session.begin_nested():
        sale.n = 102
        session.flush()
        raise ZeroDivisionError
    with session.begin_nested():
        sale.n = 9
    assert [(now["n"], old["n"]) for _, _, now, old in published()] == [(8, 7), (9, 8)]


def test_a_change_whose_event_is_invalid_is_not_stored(session, sql, watching):
    watching(data=lambda sale: object())
    session.get(Sale, 1).n = 8
    with pytest.raises(InvalidEvent):
        session.commit()
    session.rollback()
    assert sql("SELECT n FROM w_sales") == [(7,)]


@pytest.mark.parametrize("set_in", ["SQLAlchemy", "the driver"])
def test_autocommit_mode_is_refused_before_the_write(engine, sql, watching, set_in):
    sales, autocommitting = watching(), in_autocommit(engine, set_in)
    for write in (
        lambda session: session.add(Sale(id=2, shop_id="a")),
        lambda session: setattr(session.get(Sale, 1), "n", 8),
        lambda session: session.delete(session.get(Sale, 1)),
        lambda session: sales.track(session, Sale.id == 1).__enter__(),
    ):
        with (
            pytest.raises(ConfigurationError, match="Sale is watched.* autocommit"),
            Session(autocommitting) as session,
            session.begin(),
        ):
            write(session)
    with not_watching(), Session(autocommitting) as session, session.begin():
        session.add(Sale(id=3, n=3))
    assert list(map(tuple, sql("SELECT id, n FROM w_sales ORDER BY id"))) == [(1, 7), (3, 3)]


def test_not_watching_and_disconnect(session, watching, published):
    watched, sale = watching(), session.get(Sale, 1)
    with not_watching(), watched.track(session, Sale.id == 1):
        sale.n = 8
        session.flush()
        watched.publish_created(session, [1])
    watched.disconnect()
    sale.n = 9
    assert published() == []


def test_reading_and_unwatched_writes_run_no_further_statement(engine, session, watching):
    def work():
        with statements(engine) as found:
            sale = session.get(Sale, 1)
            sale.lines.append(Line())
            session.flush()
        session.rollback()
        session.expunge_all()
        return found

    unwatched = work()
    watching(tenant=lambda sale: sale.shop_id)
    assert work() == unwatched


@pytest.mark.parametrize("tenant", ["shop_id", lambda sale: sale.shop.id], ids=["name", "function"])
def test_a_large_flush_reads_its_rows_in_few_statements(
    engine, session, watching, published, tenant
):
    session.add_all(sales := [Sale(id=n, shop_id="a", n=0) for n in range(2, 602)])
    session.flush()
    watching(tenant=tenant)
    for sale in sales:
        sale.n = 1
    with statements(engine) as found:
        session.flush()
    assert len([statement for statement in found if not statement.startswith("UPDATE")]) < 30
    assert [sent["id"] for _, _, sent, _ in published()] == list(range(2, 602))


@pytest.mark.parametrize("tenant", ["shop_id", lambda sale: sale.shop.id], ids=["name", "function"])
def test_concurrent_sessions_publish_one_chain(engine, beside, watching, published, tenant):
    def count():
        for _ in range(10):
            with Session(engine) as session, session.begin():
                session.get(Sale, 1).n = Sale.n + 1

    watching(tenant=tenant)
    for future in wait([beside(count) for _ in range(4)]).done:
        future.result()
    chain = [(old["n"], now["n"]) for _, _, now, old in published()]
    assert chain == [(n, n + 1) for n in range(7, 47)]


def test_an_old_transaction_finds_a_related_rows_current_tenant(
    engine, session, make_endpoint, watching, published
):
    make_endpoint("new", "/new")
    with engine.begin() as connection:
        connection.execute(insert(Line).values(id=1, sale_id=1, n=1))
    watching(Line, tenant=shop_of_line)
    line = session.get(Line, 1)  # At REPEATABLE READ, later plain queries see this moment.
    with engine.begin() as connection:
        connection.execute(insert(Shop).values(id="new"))
        connection.execute(update(Sale).values(shop_id="new"))
        connection.execute(update(Line).values(n=2))
    line.n = 3
    assert published() == [("new", "line.updated", {"id": 1, "n": 3}, {"n": 2})]


def test_flushes_that_also_write_the_row_that_gives_the_tenant_do_not_deadlock(
    engine, beside, watching, published
):
    def count(line_id):
        for _ in range(10):
            with Session(engine) as session, session.begin():
                sale, line = session.get(Sale, 1), session.get(Line, line_id)
                sale.n, line.n = Sale.n + 1, Line.n + 1

    with engine.begin() as connection:
        connection.execute(insert(Line), [{"id": n, "sale_id": 1, "n": 0} for n in range(1, 5)])
    watching(Line, tenant=shop_of_line)
    for future in wait([beside(partial(count, n)) for n in range(1, 5)]).done:
        future.result()
    assert len(published()) == 40


def test_global_criteria_do_not_hide_a_row(session, watching, published):
    def hide(execution):
        if execution.is_select and not execution.is_column_load:
            execution.statement = execution.statement.options(
                with_loader_criteria(Sale, Sale.n < 8)
            )

    watching(tenant=lambda sale: sale.shop_id)
    event.listen(Session, "do_orm_execute", hide)
    try:
        session.get(Sale, 1).n = 8
        assert published() == [("a", "sale.updated", {"id": 1, "n": 8}, {"n": 7})]
    finally:
        event.remove(Session, "do_orm_execute", hide)


def test_a_session_with_several_binds(engine, watching, published):
    Model.metadata.create_all(other := create_engine("sqlite://"))
    watching(tenant=lambda sale: sale.shop.id)
    with Session(engine, binds={Sale: other}) as session, session.begin():
        session.add(Sale(id=1, shop_id="b", n=1))
    other.dispose()
    assert published() == [("b", "sale.created", {"id": 1, "n": 1})]


def test_an_async_session(engine, watching, published):
    async def work():
        url = engine.url.set(drivername=f"{engine.name}+{ASYNC_DRIVERS[engine.name]}")
        async with AsyncSession(async_engine := create_async_engine(url)) as session:
            session.add(line := Line(id=1, sale_id=1, n=1))
            await session.commit()
            line.n = Line.n + 1
            async with lines.atrack(session, Line.id == 1):
                await session.execute(update(Line).values(n=3))
                line.n = 4
            with suppress(ZeroDivisionError):
                async with lines.atrack(session, Line.id == 1):
                    await session.execute(update(Line).values(n=99))
                    raise ZeroDivisionError
            await session.execute(insert(Line).values(id=2, sale_id=1, n=5))
            await lines.apublish_created(session, [2])
            with not_watching():
                session.add(Line(id=3, sale_id=1))
                await session.flush()
            await session.delete(line)
            await session.commit()
        await async_engine.dispose()

    lines = watching(Line, tenant=shop_of_line, data=lambda line: [line.n, line.sale.status])
    asyncio.run(work())
    assert published() == [
        ("a", "line.created", [1, "new"]),
        ("a", "line.updated", [2, "new"], ["n"]),
        ("a", "line.updated", [4, "new"], ["n"]),
        ("a", "line.created", [5, "new"]),
        ("a", "line.deleted", [4, "new"]),
    ]


def test_capture_events(session, watching, published):
    watching(tenant=lambda sale: sale.shop.id)
    with capture_events() as captured:
        for n, end in (8, session.rollback), (9, session.commit):
            session.get(Sale, 1).n = n
            session.flush()
            end()
    assert [event["data"]["object"] for event in captured.published("a")] == [{"id": 1, "n": 9}]
    assert published() == []


def test_track_publishes_each_rows_net_change_once(session, watching, published):
    sales = watching()
    session.execute(insert(Sale), [{"id": n, "shop_id": "a", "n": 0} for n in (2, 3, 4)])
    with sales.track(session, Sale.shop_id == "a"):
        with sales.track(session, Sale.id == 1):
            session.execute(update(Sale).where(Sale.id == 1).values(n=8))
        with session.begin_nested():
            session.get(Sale, 1).n = 9
        session.execute(update(Sale).where(Sale.id == 2).values(shop_id="b", n=1))
        session.execute(delete(Sale).where(Sale.id == 3))
    assert published() == [
        ("a", "sale.updated", {"id": 1, "n": 9}, {"n": 7}),
        ("a", "sale.deleted", {"id": 2, "n": 0}),
        ("b", "sale.created", {"id": 2, "n": 1}),
        ("a", "sale.deleted", {"id": 3, "n": 0}),
    ]


@pytest.mark.parametrize("condition", [Sale.n == 7, sa.text("n = 7 OR n = 6")], ids=["sql", "text"])
def test_track_gives_a_condition_for_only_the_rows_that_it_has_locked(
    engine, session, watching, published, condition
):
    sales = watching()
    session.execute(insert(Sale).values(id=2, shop_id="a", n=0))
    session.commit()
    with sales.track(session, condition) as is_locked:
        # SQLite lets nobody else write meanwhile, and MariaDB locks every row that it has scanned.
        if engine.dialect.name == "postgresql":
            with engine.begin() as other:
                other.execute(update(Sale).where(Sale.id == 2).values(n=7))
        assert session.execute(update(Sale).where(is_locked).values(n=8)).rowcount == 1
    assert published() == [("a", "sale.updated", {"id": 1, "n": 8}, {"n": 7})]


def test_the_condition_of_track_fits_any_key_and_any_enclosing_block(session, watching, published):
    session.add_all([Stock(shop="a", sku=1, n=1), Sample(id=UUID(int=1)), Clerk(id=1, desk=1)])
    session.commit()
    for model, field in (Stock, "n"), (Sample, "ratio"), (Clerk, "desk"):
        watched = watching(model, field, tenant=lambda _: "a")
        with watched.track(session, sa.false()) as is_locked:
            assert session.scalars(select(model).where(is_locked)).all() == []
        with watched.track(session, sa.true()), watched.track(session, sa.true()) as is_locked:
            session.execute(update(model).where(is_locked).values({field: 2}))
        with not_watching(), watched.track(session, sa.true()) as is_locked:
            assert len(session.scalars(select(model).where(is_locked)).all()) == 1
    assert [kind for _, kind, *_ in published()] == [
        "stock.updated",
        "sample.updated",
        "clerk.updated",
    ]


def test_track_never_stores_a_change_without_its_event(session, sql, watching, published):
    def change_and(end):
        with sales.track(session, Sale.id == 1):
            session.execute(update(Sale).values(n=8))
            end()

    sales = watching()
    change_and(session.rollback)
    with pytest.raises(ConfigurationError, match="Commit after the block"):
        change_and(session.commit)
    with pytest.raises(ZeroDivisionError):
        change_and(lambda: 1 / 0)
    assert (published(), sql("SELECT n FROM w_sales")) == ([], [(7,)])


def test_publish_created_takes_a_condition_instances_or_keys(session, watching, published):
    sales = watching()
    for rows in (
        Sale.n == 7,
        [1, 1, 404],
        session.execute(select(Sale.id)).all(),
        [session.get(Sale, 1)],
    ):
        sales.publish_created(session, rows)
    assert published() == [("a", "sale.created", {"id": 1, "n": 7})] * 4
    for rows in 1, "1", [Sale()], [{"id": 1}], [(1, 2)], [Line(id=1)], select(Sale):
        with pytest.raises(ConfigurationError, match="primary key"):
            sales.publish_created(session, rows)
    with (
        pytest.raises(ConfigurationError, match="takes a condition"),
        sales.track(session, select(Sale)),
    ):
        pass


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"fields": ["statos"]}, "no field 'statos'.*'status'"),
        ({"fields": ["state"]}, "give its attribute, 'status'"),
        ({"fields": ["lines"]}, "is a relationship"),
        ({"fields": ["double"]}, "is not a stored column"),
        ({"tenant": "lines"}, "is a relationship"),
        ({"tenant": "store"}, "no attribute 'store'"),
        ({"model": Model}, "a class that SQLAlchemy maps"),
        ({"model": Sale.__table__}, "a class that SQLAlchemy maps"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(ConfigurationError, match=message):
        watch(
            **{"model": Sale, "prefix": "sale", "tenant": "shop_id", "fields": ["n"], **arguments}
        )


def test_an_imperative_mapping_whose_related_class_is_defined_later(session, watching, published):
    class Bill:
        @property
        def owner(self):
            return self.store.id

    mappers = registry()
    mappers.map_imperatively(
        Bill, Sale.__table__, properties={"store": relationship("Store", viewonly=True)}
    )
    watching(Bill, "state", tenant="owner")
    store = mappers.map_imperatively(type("Store", (), {}), Shop.__table__).class_
    session.get(Bill, 1).state = "paid"
    assert published() == [("a", "bill.updated", {"id": 1, "state": "paid"}, {"state": "new"})]
    assert session.get(store, "a")


def test_sqlmodel(engine, watching, published):
    import sqlmodel

    class Ticket(sqlmodel.SQLModel, table=True):
        metadata = sa.MetaData()
        __tablename__ = "w_sales"
        id: int = sqlmodel.Field(primary_key=True)
        shop_id: str
        state: str

    watching(Ticket, "state", data=lambda ticket: ticket)
    with sqlmodel.Session(engine) as session, session.begin():
        session.get(Ticket, 1).state = "paid"
    sent = {"id": 1, "shop_id": "a", "state": "paid"}
    assert published() == [("a", "ticket.updated", sent, ["state"])]


def test_the_manuals_examples(engine, session, published):
    names = run_example("watched_invoices.py", Base=(base := registry().generate_base()))
    base.metadata.create_all(engine)
    try:
        session.add(names["Invoice"](id=1, account_id="a", status="open", total=5))
        session.commit()
        run_example("overdue_invoices.py", **names)["mark_overdue"](session, "a")
        assert [event[1:] for event in published()] == [
            ("invoice.created", {"id": 1, "status": "open", "total": 5}),
            ("invoice.updated", {"id": 1, "status": "overdue", "total": 5}, {"status": "open"}),
        ]
    finally:
        names["invoices"].disconnect()
        session.close()
        base.metadata.drop_all(engine)
