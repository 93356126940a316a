from decimal import Decimal

from django import forms


class SignUpForm(forms.Form):
    email = forms.EmailField(max_length=254)


class OrderForm(forms.Form):
    amount = forms.DecimalField(min_value=Decimal("0.01"), max_digits=12, decimal_places=2)
