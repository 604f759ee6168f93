from django.db import models


class Order(models.Model):
    product = models.TextField()
    cents = models.PositiveIntegerField()
    billed_cents = models.PositiveIntegerField(default=0)
