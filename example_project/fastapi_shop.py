"""The same shop in FastAPI, with an `AsyncSession`.

uvicorn fastapi_shop:app
celery -A fastapi_shop:celery_app worker --beat
"""

import os
from contextlib import asynccontextmanager
from decimal import Decimal
from typing import Annotated

from celery import Celery
from fastapi import FastAPI, Form, HTTPException
from fastapi.responses import JSONResponse
from sqlalchemy import Numeric
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from celery_webhook_batch import BufferFull, BufferUnavailable, generate_secret
from celery_webhook_batch.contrib.sqlalchemy import abuffer_event

URL = os.environ.get("WEBHOOK_URL", "http://127.0.0.1:9000")
SECRET = os.environ.get("WEBHOOK_SECRET") or generate_secret()
PARTNERS = {
    name: {"url": f"{URL}/{name}", "secret": SECRET} for name in ("acme", "globex", "initech")
}

celery_app = Celery("fastapi_shop", broker=os.environ.get("REDIS_URL", "redis://localhost:6379/0"))
celery_app.conf.update(
    imports=["celery_webhook_batch"],
    webhook_batch_endpoints=PARTNERS,
    webhook_batch_allowed_networks=["127.0.0.0/8"],  # Only for a local receiver.
)

engine = create_async_engine(
    f"sqlite+aiosqlite:///{os.environ.get('DATABASE_FILE', 'fastapi_shop.sqlite3')}"
)
Session = async_sessionmaker(engine, expire_on_commit=False)


class Base(DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "orders"

    id: Mapped[int] = mapped_column(primary_key=True)
    partner: Mapped[str]
    total: Mapped[Decimal] = mapped_column(Numeric(10, 2))


@asynccontextmanager
async def lifespan(app):
    async with engine.begin() as connection:
        await connection.run_sync(Base.metadata.create_all)
    yield
    await engine.dispose()


app = FastAPI(lifespan=lifespan)


@app.exception_handler(BufferFull)
@app.exception_handler(BufferUnavailable)
async def try_again_later(request, error):
    """Raised by the call or by the commit. Either way the order was rolled back."""
    return JSONResponse({"error": "try again later"}, 503)


@app.post("/orders", status_code=201)
async def place_order(partner: Annotated[str, Form()], total: Annotated[Decimal, Form()]):
    if partner not in PARTNERS:
        raise HTTPException(404, "no such partner")
    async with Session.begin() as session:
        order = Order(partner=partner, total=total)
        session.add(order)
        await session.flush()
        event = {"type": "order.placed", "data": {"id": order.id, "total": total}}
        await abuffer_event(session, partner, event)
        if total > 1000:
            raise HTTPException(402, "card declined")  # The webhook goes with the order.
    return {"id": order.id}
