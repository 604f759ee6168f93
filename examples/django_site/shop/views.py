from django.db import connection, transaction
from django.forms import modelform_factory
from django.http import JsonResponse
from django.shortcuts import get_object_or_404
from django.urls import path
from django.views.decorators.http import require_POST

from shop.models import Order
from shop.tasks import app, bill

OrderForm = modelform_factory(Order, fields=["product", "cents"])


@require_POST
@transaction.atomic  # the order and its item commit together, or neither
def place_order(request):
    if not (form := OrderForm(request.POST)).is_valid():
        return JsonResponse(form.errors, status=422)
    order = form.save()
    app.queue(bill).sync.create_item(order.id, connection=connection)
    if order.product == "unicorn":
        transaction.set_rollback(True)
        return JsonResponse({"detail": "out of stock"}, status=409)
    return JsonResponse({"id": order.id}, status=201)


def show_order(request, id):
    return JsonResponse(get_object_or_404(Order.objects.values("id", "billed_cents"), id=id))


urlpatterns = [path("orders", place_order), path("orders/<int:id>", show_order)]
