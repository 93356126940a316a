"""Long commands show a bar on a terminal, and nothing extra elsewhere."""

import os
import pty
import termios
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stderr, suppress
from functools import partialmethod

import pytest
from django.core.management import call_command
from tqdm import tqdm

from tests.moving_in.support import clocked
from tests.sample import tasks
from tests.support import DAY, HOUR, arm

COMMANDS = [
    (["prune"], "Pruning", "Pruned 3 call(s).\n"),
    (["sweep"], "Sweeping", "Swept 3 call(s).\n"),
    pytest.param(
        ["import-beat", "--overdue=none", "--apply", "--summary"],
        "Importing",
        "Clocked rows: 3 imported.\n",
        marks=pytest.mark.beat,
    ),
]


@pytest.fixture(autouse=True)
def _work(timeline, monkeypatch, request):
    monkeypatch.setattr(tqdm, "__init__", partialmethod(tqdm.__init__, mininterval=0))
    for number in range(3):
        arm(tasks.note.s(number))
        arm(tasks.note.s(number), DAY)
        if request.node.get_closest_marker("beat"):
            clocked(f"row {number}", 100 * DAY)
    timeline.advance(HOUR)
    timeline.jump(40 * DAY)


def drain(screen):
    shown = b""
    with suppress(OSError):  # How Linux says that the other end is closed.
        while more := os.read(screen, 4096):
            shown += more
    os.close(screen)
    return shown.decode()


@pytest.mark.parametrize(("arguments", "title", "result"), COMMANDS)
def test_on_a_terminal(capsys, arguments, title, result):
    screen, device = pty.openpty()
    termios.tcsetwinsize(device, (24, 80))
    with ThreadPoolExecutor(1) as thread:
        shown = thread.submit(drain, screen)
        with open(device, "w") as terminal, redirect_stderr(terminal):
            call_command("cadence", *arguments)

    frames = shown.result().split("\r")
    assert any(frame.startswith(f"{title}: 100%") and " 3/3 " in frame for frame in frames)
    assert frames[-2].isspace()
    assert capsys.readouterr().out == result


@pytest.mark.parametrize(("arguments", "title", "result"), COMMANDS)
def test_elsewhere(capsys, arguments, title, result):
    call_command("cadence", *arguments)
    assert capsys.readouterr() == (result, "")
