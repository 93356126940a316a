"""The example project's settings, with a second database and models that exist only for tests."""

import os
import tempfile

_scratch = tempfile.TemporaryDirectory(prefix="cadence-tests-")
os.environ["VAR_DIR"] = _scratch.name

from project.settings import *  # noqa: E402, F403
from project.settings import DATABASES, INSTALLED_APPS  # noqa: E402

INSTALLED_APPS = [*INSTALLED_APPS, "tests.sample"]
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]

if DATABASES["default"]["ENGINE"].endswith("sqlite3"):
    # Files, so that two connections lock each other as they do in production.
    names = {alias: os.path.join(_scratch.name, f"{alias}.sqlite3") for alias in ("a", "b")}
    # Waiting for the disk guards against a power cut, which no test has.
    DATABASES["default"]["OPTIONS"]["init_command"] += "; PRAGMA synchronous=OFF"
else:
    names = {"a": "test_cadence", "b": "test_cadence_other"}
DATABASES["other"] = {**DATABASES["default"], "TEST": {"NAME": names["b"]}}
DATABASES["default"]["TEST"] = {"NAME": names["a"]}
