"""Runs a command, and ends it and all that it started once the parent is gone, however the parent ended.

The parent holds this process's input open, and the system closes it when the parent dies.
"""

import os
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

_GRACE_SECONDS = 15


def start(module: str, arguments: list[str], log: Path, environment: dict[str, str]) -> subprocess.Popen[bytes]:
    """Close the result's `stdin` to stop it. It has a session of its own, so Ctrl-C reaches only the parent."""
    # -P keeps the user's own modules, such as a flows.py, from shadowing a library's.
    command = [sys.executable, "-P", "-m", __name__, sys.executable, "-P", "-m", module, *arguments]
    with log.open("ab") as file:
        return subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=file, stderr=file, env=environment, start_new_session=True
        )


def _run(command: list[str]) -> None:
    child, over = subprocess.Popen(command, stdin=subprocess.DEVNULL), threading.Event()

    def end_after(wait: Callable[[], object]) -> None:
        wait()
        over.set()

    for wait in (child.wait, lambda: os.read(sys.stdin.fileno(), 1)):
        threading.Thread(target=end_after, args=(wait,), daemon=True).start()
    over.wait()
    family = psutil.Process().children(recursive=True)
    for end in (psutil.Process.terminate, psutil.Process.kill):
        for process in family:
            with suppress(psutil.NoSuchProcess):
                end(process)
        family = psutil.wait_procs(family, _GRACE_SECONDS)[1]


if __name__ == "__main__":
    _run(sys.argv[1:])
