"""The shop's pages. The browser's session stands in for a login."""

from http import HTTPStatus

from django.conf import settings
from django.core.exceptions import ValidationError
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST, require_safe

from cadence_app import Refused
from orders import loops, shop
from orders.forms import OrderForm, SignUpForm
from orders.models import Customer, Invoice, Order


def sign_up(request: HttpRequest) -> HttpResponse:
    form = SignUpForm(request.POST if request.method == "POST" else None)
    if form.is_valid():
        request.session["customer"] = str(shop.sign_up(form.cleaned_data["email"]).pk)
        return redirect("orders")
    status = HTTPStatus.BAD_REQUEST if form.errors else HTTPStatus.OK
    return render(request, "orders/sign_up.html", {"form": form}, status=status)


def orders(request: HttpRequest) -> HttpResponse:
    pk = request.session.get("customer")
    customer = Customer.objects.filter(pk=pk).first() if pk else None
    if customer is None:
        return redirect("sign-up")
    form = OrderForm(request.POST if request.method == "POST" else None)
    if form.is_valid():
        try:
            return redirect(shop.place(customer, form.cleaned_data["amount"]))
        except Refused as refusal:
            form.add_error("amount", f"{refusal.reason}: the limit is {settings.ORDER_LIMIT}.")
    context = {
        "customer": customer,
        "form": form,
        "orders": customer.orders.order_by("-pk")[:50],
        "pending": loops.pending_orders,
    }
    status = HTTPStatus.BAD_REQUEST if form.errors else HTTPStatus.OK
    return render(request, "orders/orders.html", context, status=status)


@require_safe
def order(request: HttpRequest, pk: str) -> HttpResponse:
    return render(request, "orders/order.html", {"order": _own_order(request, pk)})


@require_POST
def approve(request: HttpRequest, pk: str) -> HttpResponse:
    order = _own_order(request, pk)
    try:
        shop.approve(order)
    except Refused as refusal:
        order.refresh_from_db()
        context = {"order": order, "refusal": refusal.reason}
        return render(request, "orders/order.html", context, status=HTTPStatus.CONFLICT)
    return redirect(order)


@require_POST
def pay(request: HttpRequest, pk: str) -> HttpResponse:
    order = _own_order(request, pk)
    shop.pay(get_object_or_404(Invoice, order=order))
    return redirect(order)


def _own_order(request: HttpRequest, pk: str) -> Order:
    try:
        return get_object_or_404(Order, pk=pk, customer=request.session.get("customer"))
    except ValueError, ValidationError:  # Not an integer, or not an ObjectId.
        raise Http404 from None
