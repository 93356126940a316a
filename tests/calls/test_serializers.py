"""Arming accepts the arguments that would arrive as Celery delivers them, and refuses the rest."""

import tracemalloc
from datetime import UTC, datetime
from decimal import Decimal
from http import HTTPStatus

import pytest
from celery.security.serialization import register_auth
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric import rsa
from kombu import serialization

from cadence_app import InvalidCall
from tests.sample.tasks import echo, runs
from tests.support import DAY, NOW, arm


@pytest.fixture
def signing(tmp_path):
    key = rsa.generate_private_key(public_exponent=65537, key_size=2048)
    name, now = x509.Name.from_rfc4514_string("CN=worker"), datetime.now(UTC)
    certificate = x509.CertificateBuilder(name, name, key.public_key(), 1, now - DAY, now + DAY)
    (tmp_path / "worker.pem").write_bytes(
        public := certificate.sign(key, hashes.SHA256()).public_bytes(pem.Encoding.PEM)
    )
    private = key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption())
    register_auth(private, None, public, str(tmp_path))
    yield
    serialization.unregister("auth")


@pytest.mark.parametrize("serializer", ["auth", "yaml"])
def test_a_tuple_is_accepted_where_celery_would_deliver_a_list(timeline, signing, serializer):
    arm(echo.s((1, 2)).set(serializer=serializer), NOW)
    timeline.run_due()
    assert runs[0].args == ([1, 2],)


@pytest.mark.parametrize(
    ("serializer", "value", "message"),
    [
        ("yaml", Decimal("1.5"), r"Argument 1 \(Decimal\).*yaml"),
        ("pickle", HTTPStatus.OK, r"Argument 1 \(HTTPStatus\).*unlike pickle"),
    ],
)
def test_what_would_fail_or_change_on_its_way_is_refused(db, serializer, value, message):
    with pytest.raises(InvalidCall, match=message):
        arm(echo.s(value).set(serializer=serializer))


def test_a_link_that_the_serializer_cannot_send_is_refused(db):
    with pytest.raises(InvalidCall, match=r"link.*yaml"):
        arm(echo.s().set(serializer="yaml", link=echo.s(Decimal("1.5"))))


@pytest.mark.parametrize(
    "make",
    [
        lambda: echo.s("x" * 100_000_000),
        lambda: echo.s(text="x" * 100_000_000),
        lambda: echo.s(*["x" * 900_000] * 100),
        lambda: echo.s([0] * 5_000_000),
    ],
    ids=["string", "keyword", "many strings", "list"],
)
def test_a_huge_argument_is_refused_without_a_copy_of_it(db, make):
    arm(echo.s())
    signature = make()
    tracemalloc.start()
    try:
        with pytest.raises(InvalidCall, match="more than 1,000,000 bytes"):
            arm(signature)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 1_000_000
