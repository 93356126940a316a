"""Every name that the manual shows, or that a release's manual showed, can still be used.

`python -m tests.test_manual_names CHECKOUT` lists the names in a release's manual.
"""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests import markdown

ROOT = Path(__file__).resolve().parent.parent
RELEASES = sorted(path.parent for path in ROOT.glob("tests/released/*/names.txt"))

IMPORT = re.compile(r"from (cadence_app[\w.]*) import (\([^)]*\)|[^\n#]*)")
DOTTED = re.compile(r"(?<![\w/.])cadence_app(?:[.:]\w+)+")
NAME = re.compile(r"[\w.]+")
#: A worker has these only where django-celery-beat is installed.
BEAT_TASKS = {"cadence_app.finish_import"}

# It runs in a new process, because importing `cadence_app.prometheus` starts counting outcomes, and
# because a task that only another test had imported would be missing from a worker.
INSPECT = """
import json, logging, sys
from importlib import import_module
from pkgutil import resolve_name, walk_packages

import django

django.setup()
from project.celery import app
import cadence_app

app.loader.import_default_modules()
tasks = [name for name in app.tasks if name.startswith("cadence_app.")]

errors = {}
for name in json.load(sys.stdin):
    try:
        resolve_name(name)
    except (ImportError, AttributeError) as error:
        errors[name] = repr(error)

unloaded = []
for module in walk_packages(cadence_app.__path__, "cadence_app.", onerror=unloaded.append):
    try:
        import_module(module.name)
    except ImportError:
        unloaded.append(module.name)
loggers = [
    name
    for name, logger in logging.root.manager.loggerDict.items()
    if name.startswith("cadence_app.") and isinstance(logger, logging.Logger)
]
print(json.dumps({"errors": errors, "tasks": tasks, "loggers": loggers, "unloaded": unloaded}))
"""


def names_in_code(page):
    """Return what the page's code imports from Cadence, and each dotted path into it."""
    names = set()
    for token in markdown.tokens(page):
        if token.type in {"fence", "code_block", "code_inline"}:
            for module, listed in IMPORT.findall(token.content):
                imported = (NAME.search(each) for each in listed.split(","))
                names |= {f"{module}.{match[0]}" for match in imported if match}
            names |= {path.replace(":", ".") for path in DOTTED.findall(token.content)}
    return names


def names_in_tables(reference):
    """Return the names in the reference's tables: the package's, and then each module's."""
    rows, cell = [], None
    for token in markdown.section(reference, "names"):
        if token.type == "tr_open":
            rows.append([])
        elif token.type == "td_open":
            rows[-1].append(cell := [])
        elif token.type == "td_close":
            cell = None
        elif token.type == "code_inline" and cell is not None:
            cell.append(token.content)
    names = set()
    for first, second in filter(None, rows):
        if first[0].startswith("cadence_app."):
            names |= {f"{first[0]}.{name}" for name in second}
        else:
            names |= {f"cadence_app.{name}" for name in first}
    # The fixture is listed beside the timeline, and pytest finds it in the plugin.
    return {name.replace("testing.cadence_", "pytest_plugin.cadence_") for name in names}


def names_in_manual(root):
    # The changelog and the page on internals also name what is gone, or is not for users.
    pages = {root / "README.md", *root.glob("docs/*.md")} - {root / "docs/internals.md"}
    in_code = {*names_in_code(page) for page in pages}
    return in_code | names_in_tables(root / "docs/reference.md")


def pinned(release, kind):
    return set((release / f"{kind}.txt").read_text().split())


def inspect(names):
    command = [sys.executable, "-c", INSPECT]
    output = subprocess.check_output(command, input=json.dumps(sorted(names)), text=True, cwd=ROOT)
    return json.loads(output)


def missing(names, package):
    """Return the names that neither import nor are the name of a task or a logger."""
    known = {*package["tasks"], *package["loggers"]}
    return {name: error for name, error in package["errors"].items() if name in names - known}


WRONG = {"cadence_app.dealy", "cadence_app.models.Call", "cadence_app.gone.delay"}


@pytest.fixture(scope="module")
def package():
    """The package's tasks and loggers, and the error of each name that does not import."""
    return inspect(names_in_manual(ROOT) | {*pinned(each, "names") for each in RELEASES} | WRONG)


def test_every_name_in_the_manual_imports(package):
    assert missing(names_in_manual(ROOT) - BEAT_TASKS, package) == {}


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
class TestWhatAReleaseHad:
    def test_every_name_in_its_manual_imports(self, release, package):
        assert missing(pinned(release, "names"), package) == {}

    def test_a_worker_has_its_tasks(self, release, package):
        assert pinned(release, "tasks") - set(package["tasks"]) <= BEAT_TASKS

    @pytest.mark.beat
    def test_a_worker_with_django_celery_beat_has_the_rest(self, release, package):
        assert (pinned(release, "tasks") | BEAT_TASKS) - set(package["tasks"]) == set()

    def test_its_loggers_keep_their_names(self, release, package):
        lost = pinned(release, "loggers") - set(package["loggers"])
        assert lost == set(), f"These modules could not be imported: {package['unloaded']}"


def test_a_name_that_does_not_import_is_found(package):
    assert missing(WRONG, package).keys() == WRONG


def test_names_are_read_from_imports_paths_and_tables(tmp_path):
    (tmp_path / "docs").mkdir()
    (tmp_path / "README.md").write_text(
        "`cadence_app.a:B`, but not `cadence_app_mark` or `/admin/cadence_app/`.\n"
        "```python\nfrom cadence_app import c, d as e  # f\n"
        "from cadence_app.g import (\n h,\n)\n```"
    )
    (tmp_path / "docs/reference.md").write_text(
        "## Names\n|Name|For|\n|-|-|\n|`i`, `j`|A `ValueError`|\n\n"
        "|Module|Names|\n|-|-|\n|`cadence_app.k`|[`L`](x.md), `m.n`|\n"
    )

    expected = {"a.B", "c", "d", "g", "g.h", "i", "j", "k", "k.L", "k.m.n"}
    assert names_in_manual(tmp_path) == {f"cadence_app.{name}" for name in expected}


if __name__ == "__main__":
    print(*sorted(names_in_manual(Path(sys.argv[1]))), sep="\n")
