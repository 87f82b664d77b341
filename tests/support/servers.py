"""Real servers on loopback, and the command itself."""

import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

COMMAND = shutil.which("stackelberg", path=Path(sys.executable).parent)


def call(folder, *arguments):
    done = subprocess.run(arguments, cwd=folder, capture_output=True, text=True, timeout=900, check=False)
    assert done.returncode == 0, done.stderr
    return done


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def eventually(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return found


def answers(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Redis:
    def __init__(self, folder):
        self.port, self._folder = free_port(), folder
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.start()

    def start(self):
        options = "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""
        self._process = subprocess.Popen(["redis-server", *options], cwd=self._folder, stdout=subprocess.DEVNULL)
        eventually(lambda: answers(self.port))

    def stop(self):
        self._process.kill()
        self._process.wait()
