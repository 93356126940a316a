from decimal import Decimal

from orders import loops, shop


def test_the_page_shows_the_count_of_the_last_round(client, customer, invoice, monkeypatch):
    monkeypatch.setattr(loops, "pending_orders", 0)
    client.post("/sign-up/", {"email": "another@example.com"})
    shop.place(customer, Decimal("1.00"))
    assert "awaiting approval" not in client.get("/").text
    loops.count_pending_orders()
    assert "about 1 order awaiting approval" in client.get("/").text
