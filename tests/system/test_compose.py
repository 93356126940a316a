"""The Compose files: what they say, and that their commands make a shop. No image is built."""

import re
import secrets
from urllib.error import HTTPError
from urllib.parse import urlsplit

import pytest

from harness.deployment import ROOT
from harness.waiting import wait_for
from project.browser import Browser
from tests.system.compose import PATIENCE, SECRETS, Engine, config, dockerfile
from tests.system.gateway import Pika

pytestmark = pytest.mark.system

SHOP = ("migrate", "web", "worker", "beat")
#: For each image, the scheme of its URL and where it keeps its data.
IMAGES = {
    "mongo": ("mongodb", "/data/db"),
    "postgres": ("postgres", "/var/lib/postgresql/data"),
    "redis": ("redis", "/data"),
    "rabbitmq": ("amqp", "/var/lib/rabbitmq"),
}
VARIANTS = {
    "mongo+redis": (),
    "postgres+redis": ("postgres",),
    "mongo+rabbitmq": ("rabbitmq",),
    "postgres+rabbitmq": ("postgres", "rabbitmq"),
}


@pytest.fixture(scope="module", params=VARIANTS)
def variant(request):
    return request.param


@pytest.fixture(scope="module")
def services(variant):
    return config(*VARIANTS[variant])


def test_the_shop_is_pointed_at_the_chosen_servers_whose_data_is_in_volumes(variant, services):
    assert set(services) == {*SHOP, "database", "broker"}
    for name, image in zip(("database", "broker"), variant.split("+"), strict=True):
        scheme, data = IMAGES[image]
        assert re.fullmatch(rf"{image}:[\d.]+", services[name]["image"])
        assert [(v["type"], v["target"]) for v in services[name]["volumes"]] == [("volume", data)]
        for client in SHOP:
            url = urlsplit(services[client]["environment"][f"{name.upper()}_URL"])
            password = SECRETS[f"{name.upper()}_PASSWORD"]
            assert (url.scheme, url.hostname, url.password) == (scheme, name, password)


def test_only_the_web_server_is_published_and_only_on_loopback(services):
    ports = [(n, p["host_ip"]) for n, service in services.items() for p in service.get("ports", [])]
    assert ports == [("web", "127.0.0.1")]
    assert not any("network_mode" in service for service in services.values())


def test_nothing_runs_as_root(services):
    assert dockerfile("USER") == ["shop"]
    for name, service in services.items():
        assert service.get("user", "shop" if name in SHOP else "root") not in {"root", "0"}


def test_nothing_starts_before_its_servers_are_healthy_and_migrated(services):
    def awaited(name):
        return {other: on["condition"] for other, on in services[name]["depends_on"].items()}

    assert awaited("migrate") == {"database": "service_healthy"}
    assert services["migrate"]["restart"] == "no"
    ready = {"migrate": "service_completed_successfully", "broker": "service_healthy"}
    assert [awaited(name) for name in ("web", "worker", "beat")] == [ready] * 3
    assert [name for name in services if "healthcheck" not in services[name]] == ["migrate"]


def test_workers_have_nothing_that_two_could_not_share(services):
    assert not {"container_name", "hostname", "ports", "volumes"} & set(services["worker"])


def test_the_gateways_profile_adds_it_and_a_broker_for_its_clients(variant, services):
    with_it = config(*VARIANTS[variant], profile="gateway")
    assert with_it.keys() - services.keys() == {"gateway", "rabbit"}
    assert with_it["gateway"]["environment"] == services["worker"]["environment"]
    assert with_it["gateway"]["depends_on"].keys() == {"migrate", "broker", "rabbit"}
    mounted = [each["target"] for each in with_it["gateway"].get("configs", ())]
    assert mounted == ["/etc/delayd.toml"] * ("rabbitmq" in variant)
    rabbit = with_it["rabbit"]
    assert (rabbit["user"], [port["host_ip"] for port in rabbit["ports"]]) == (
        "rabbitmq",
        ["127.0.0.1"],
    )
    assert [volume["target"] for volume in rabbit["volumes"]] == [IMAGES["rabbitmq"][1]]


@pytest.mark.beat
def test_the_gateways_profile_sends_a_message_on(tmp_path):
    with Engine(config(profile="gateway"), tmp_path) as engine:
        engine.up(workers=1)
        client = Pika(engine.variable("gateway", "AMQP_URL") + "/")
        client.target("out")
        client.send(b"later", 100)
        assert client.bodies(1) == [b"later"]


@pytest.mark.parametrize("secret", SECRETS)
def test_no_secret_has_a_default(variant, secret):
    with pytest.raises(ValueError, match=f"required variable {secret} is missing"):
        config(*VARIANTS[variant], variables=SECRETS | {secret: ""})


def test_the_build_sees_what_the_dockerfile_copies_and_nothing_else():
    rules = (ROOT / ".dockerignore").read_text().splitlines()
    copied = {source for line in dockerfile("COPY") for source in line.split()[:-1]}
    assert "*" in rules
    assert {rule[1:] for rule in rules[rules.index("*") :] if rule.startswith("!")} == copied


def test_the_image_has_the_projects_python_and_the_scheduler_that_beat_is_given():
    assert dockerfile("FROM") == [f"python:{(ROOT / '.python-version').read_text().strip()}-slim"]
    [extras] = re.findall(r"pip install .*\[(.*)\]", "\n".join(dockerfile("RUN")))
    assert "beat" in extras.split(",")


@pytest.mark.beat
@pytest.mark.parametrize("pair", ["mongo+redis", "postgres+rabbitmq"])
def test_its_commands_make_a_shop_in_which_an_order_lapses(pair, tmp_path):
    services = config(*VARIANTS[pair], variables=SECRETS | {"ORDER_DEADLINE_SECONDS": "2"})
    with Engine(services, tmp_path) as engine:
        first, _ = engine.up(workers=2)
        browser = Browser(engine.url)
        browser.get("/sign-up/")
        browser.post("/sign-up/", email="customer@example.com")

        def lapses():
            order = browser.post("/", amount="25.00").url
            wait_for(lambda: "is lapsed" in browser.get(order).text, "a lapse", timeout=PATIENCE)

        lapses()
        first.stop()
        assert (engine.healthy("worker", "w0"), engine.healthy("worker", "w1")) == (False, True)
        assert "No migrations to apply" in engine.run("migrate")  # As at every `up`.
        lapses()

        password = secrets.token_hex()
        create = (
            "python manage.py createsuperuser --noinput --username=keeper --email=k@example.com"
        )
        engine.run("web", *create.split(), DJANGO_SUPERUSER_PASSWORD=password)
        login = browser.get("/admin/django_celery_beat/periodictask/").url
        page = browser.post(login, username="keeper", password=password).text
        assert "sweep" in page
        assert "--primary" in browser.get(re.search(r'href="(\S+/base\.css)"', page)[1]).text
        with pytest.raises(HTTPError, match="404") as missing:
            browser.get("/nowhere/")
        assert "DEBUG = True" not in missing.value.read().decode()
