from django.db import connection, transaction
from django.db.models import F

import aioqueue
from aioqueue.integrations.django import dsn, instrument
from shop.models import Order

app = aioqueue.App(dsn)
instrument(app)


@app.worker("billing", concurrency=5)
def bill(order_id: int) -> None:
    with transaction.atomic():
        Order.objects.filter(id=order_id).update(billed_cents=F("billed_cents") + F("cents"))
        aioqueue.complete_sync(connection=connection)  # so that no crash can bill it twice
