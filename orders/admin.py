"""Each object's page shows its calls. Only `shop` changes an order, as it also arms and cancels."""

from typing import TYPE_CHECKING, Any

from django.contrib import admin
from django.http import HttpRequest

from cadence_app.admin import CallsInline, SchedulesInline
from orders.models import Customer, Invoice, Order

if TYPE_CHECKING:
    ModelAdmin = admin.ModelAdmin[Any]
else:
    ModelAdmin = admin.ModelAdmin


class ShopAdmin(ModelAdmin):
    inlines = [CallsInline]

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False


@admin.register(Order)
class OrderAdmin(ShopAdmin):
    list_display = ("__str__", "customer", "amount", "status", "deadline")
    list_filter = ("status",)
    readonly_fields = ("customer", "amount", "status", "deadline", "closed_at")


@admin.register(Invoice)
class InvoiceAdmin(ShopAdmin):
    list_display = ("__str__", "order", "paid")
    readonly_fields = ("order", "paid")


@admin.register(Customer)
class CustomerAdmin(ShopAdmin):
    inlines = [CallsInline, SchedulesInline]
    fields = ("email",)
