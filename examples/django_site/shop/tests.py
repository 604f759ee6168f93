from django.test import TransactionTestCase

from aioqueue.integrations.django import dsn
from aioqueue.testing import drain_sync, isolated
from shop.models import Order
from shop.tasks import app


class Billing(TransactionTestCase):  # workers see only what is committed
    def setUp(self):
        self.enterContext(isolated(app, dsn=dsn()))  # a schema in Django's test database

    def test_an_order_is_billed(self):
        self.client.post("/orders", {"product": "tea", "cents": 450})
        drain_sync(app)
        self.assertEqual(Order.objects.get().billed_cents, 450)
