"""The same shop in FastAPI, with an `AsyncSession` and typed events.

uvicorn fastapi_shop:app
celery -A fastapi_shop:celery_app worker --beat
celery -A fastapi_shop:celery_app webhooks portal-link acme
"""

import os
from contextlib import asynccontextmanager
from decimal import Decimal
from typing import Annotated, Literal

from celery import Celery
from fastapi import FastAPI, Form, HTTPException
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import HTMLResponse, RedirectResponse
from pydantic import BaseModel, Field
from shop.keys import API_KEYS, KEYS_PAGE, STAFF_COOKIE
from sqlalchemy import Numeric
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from celery_webhook_batch import generate_secret
from celery_webhook_batch.contrib.fastapi import api, console, portal
from celery_webhook_batch.contrib.sqlalchemy import TenantWebhooks, add_tables, apublish

URL = os.environ.get("WEBHOOK_URL", "http://127.0.0.1:9000")
SECRET = os.environ.get("WEBHOOK_SECRET") or generate_secret()
SHOP_URL = os.environ.get("SHOP_URL", "http://127.0.0.1:8000")
PARTNERS = ("acme", "globex", "initech")
DATABASE_FILE = os.environ.get("DATABASE_FILE", "fastapi_shop.sqlite3")
#: Another database, with a driver that is both async and not, such as postgresql+psycopg.
DATABASE_URL = os.environ.get("DATABASE_URL")


class Payment(BaseModel):
    method: Literal["card", "invoice"] = Field(description="How it is paid.", examples=["card"])
    currency: str = Field(description="The ISO 4217 code of the currency.", examples=["EUR"])


class OrderPlaced(BaseModel):
    """A customer has placed an order."""

    id: int = Field(description="The order's number.", examples=[1042])
    total: Decimal = Field(description="The amount to pay, with tax.", examples=["19.90"])
    payment: Payment = Field(description="The payment for the order.")
    gift_message: str | None = Field(
        default=None,
        serialization_alias="giftMessage",
        description="The text for the gift card, or null if the order is not a gift.",
        examples=["Happy birthday!"],
    )


class OrderShipped(BaseModel):
    """An order has left the warehouse."""

    id: int = Field(description="The order's number.", examples=[1042])


celery_app = Celery("fastapi_shop", broker=os.environ.get("REDIS_URL", "redis://localhost:6379/0"))
celery_app.conf.update(
    imports=["celery_webhook_batch"],
    webhook_batch_database=DATABASE_URL or f"sqlite:///{DATABASE_FILE}",  # Workers are not async.
    webhook_batch_event_types={
        "order.placed": OrderPlaced,
        "order.shipped": OrderShipped,
        "order.sent": {
            "description": "An order has left the warehouse.",
            "example": {"order": 1042},
            "deprecated": "Subscribe to order.shipped instead.",
        },
    },
    webhook_batch_product_name="The Shop",
    webhook_batch_portal_url=f"{SHOP_URL}/webhooks/",
    webhook_batch_api_url=f"{SHOP_URL}/api/",
    webhook_batch_api_tenant=f"{__name__}.api_tenant",
    webhook_batch_api_auth="Authorization: Bearer",
    webhook_batch_api_keys_url=f"{SHOP_URL}/keys",
    webhook_batch_console_staff="shop.keys.console_staff",
    webhook_batch_portal_frame_ancestors=os.environ.get("FRAME_ANCESTORS"),
    webhook_batch_secret_key=os.environ.get("SECRET_KEY", "for development only"),
    webhook_batch_ca_bundle=os.environ.get("WEBHOOK_CA_BUNDLE"),
    webhook_batch_allowed_networks=["127.0.0.0/8"],  # Only for a local receiver.
)

engine = create_async_engine(DATABASE_URL or f"sqlite+aiosqlite:///{DATABASE_FILE}")
Session = async_sessionmaker(engine, expire_on_commit=False)


class Base(DeclarativeBase):
    pass


add_tables(Base.metadata)


class Order(Base):
    __tablename__ = "orders"

    id: Mapped[int] = mapped_column(primary_key=True)
    partner: Mapped[str]
    total: Mapped[Decimal] = mapped_column(Numeric(10, 2))


def api_tenant(request):
    return API_KEYS.get(request.headers.get("Authorization"))


def add_partners():
    for name in PARTNERS:
        TenantWebhooks(name, staff=True).create(
            idempotency_key="first", url=f"{URL}/{name}", secret=SECRET
        )


@asynccontextmanager
async def lifespan(app):
    async with engine.begin() as connection:
        await connection.run_sync(Base.metadata.create_all)
    await run_in_threadpool(add_partners)
    yield
    await engine.dispose()


app = FastAPI(lifespan=lifespan)
app.include_router(portal, prefix="/webhooks")
app.include_router(api, prefix="/api")
app.include_router(console, prefix="/console")


@app.get("/keys", response_class=HTMLResponse)
def keys():
    return KEYS_PAGE


@app.get("/staff-login")
def staff_login():
    """Sign anybody in as staff, which is for development only."""
    response = RedirectResponse("/console/")
    response.set_cookie(*STAFF_COOKIE)
    return response


@app.post("/orders", status_code=201)
async def place_order(partner: Annotated[str, Form()], total: Annotated[Decimal, Form()]):
    if partner not in PARTNERS:
        raise HTTPException(404, "no such partner")
    async with Session.begin() as session:
        order = Order(partner=partner, total=total)
        session.add(order)
        await session.flush()
        payment = Payment(method="card", currency="EUR")
        event = OrderPlaced(id=order.id, total=total, payment=payment)
        await apublish(session, event, tenant=partner)
        if total > 1000:
            raise HTTPException(402, "card declined")  # The webhook goes with the order.
    return {"id": order.id}


@app.post("/orders/{order_id}/ship", status_code=204)
async def ship_order(order_id: int):
    async with Session.begin() as session:
        if not 0 < order_id < 2**63 or not (order := await session.get(Order, order_id)):
            raise HTTPException(404, "no such order")
        await apublish(session, OrderShipped(id=order.id), tenant=order.partner)
        # The deprecated type is published until no endpoint depends on it.
        await apublish(session, "order.sent", {"order": order.id}, tenant=order.partner)
