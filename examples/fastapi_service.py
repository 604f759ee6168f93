"""A shop that bills each order in the background, in the web process itself.

DATABASE_URL=postgresql://localhost/shop uvicorn --app-dir examples fastapi_service:api
curl localhost:8000/orders --json '{"product": "tea", "cents": 450}'
curl localhost:8000/orders/1
"""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI, HTTPException
from pydantic import BaseModel
from sqlalchemy import make_url
from sqlalchemy.ext.asyncio import AsyncSession, async_sessionmaker, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

import aioqueue

url = os.environ["DATABASE_URL"]
engine = create_async_engine(make_url(url).set(drivername="postgresql+asyncpg"), pool_pre_ping=True)
sessions = async_sessionmaker(engine, expire_on_commit=False)
app = aioqueue.App(url)


class Base(DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "orders"

    id: Mapped[int] = mapped_column(primary_key=True)
    product: Mapped[str]
    cents: Mapped[int]
    billed_cents: Mapped[int] = mapped_column(default=0)


@app.service(scope="item")
async def session() -> AsyncIterator[AsyncSession]:
    """Commits before the item counts as done, and rolls back if its handler raises."""
    async with sessions.begin() as session:
        yield session


@app.worker("billing", concurrency=5)
async def bill(order_id: int, session: AsyncSession) -> None:
    order = await session.get_one(Order, order_id)
    order.billed_cents += order.cents
    await aioqueue.complete(connection=session)  # so that no crash can bill it twice


@asynccontextmanager
async def lifespan(api: FastAPI) -> AsyncIterator[None]:
    async with engine.begin() as connection:
        await connection.run_sync(Base.metadata.create_all)
    async with app.working():
        yield
    await engine.dispose()


api = FastAPI(lifespan=lifespan)


class NewOrder(BaseModel):
    product: str
    cents: int


@api.post("/orders", status_code=201)
async def place_order(new: NewOrder) -> dict[str, int]:
    async with sessions.begin() as session:  # the order and its item commit together, or neither
        session.add(order := Order(product=new.product, cents=new.cents))
        await session.flush()
        await app.queue(bill).create_item(order.id, connection=session)
        if new.product == "unicorn":
            raise HTTPException(409, "out of stock")
    return {"id": order.id}


@api.get("/orders/{id}")
async def show_order(id: int) -> dict[str, int]:
    async with sessions() as session:
        if (order := await session.get(Order, id)) is None:
            raise HTTPException(404)
        return {"id": order.id, "billed_cents": order.billed_cents}
