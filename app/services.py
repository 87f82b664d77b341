"""The servers behind `stackelberg ui`, all on loopback."""

import os
import secrets
import socket
import subprocess
import time
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout
from prometheus_client import CollectorRegistry, start_http_server

from stackelberg_app import tethered
from stackelberg_core.errors import UserError
from stackelberg_core.store.gauges import FolderCollector
from stackelberg_core.store.home import Home

HOST = "127.0.0.1"
_START_SECONDS = 300


@dataclass(frozen=True)
class Service:
    name: str
    process: subprocess.Popen[bytes]
    log: Path

    def check(self) -> None:
        if self.process.poll() is not None:
            raise UserError(f"The {self.name} stopped. See {self.log}.")

    def wait_for(self, url: str) -> None:
        deadline, direct = (
            time.monotonic() + _START_SECONDS,
            urllib.request.build_opener(urllib.request.ProxyHandler({})),
        )
        while time.monotonic() < deadline:
            self.check()
            with suppress(OSError), direct.open(url, timeout=5):
                return
            time.sleep(0.2)
        raise UserError(f"The {self.name} did not answer in {_START_SECONDS} s. See {self.log}.")


class Services:
    def __init__(self, home: Home, stack: ExitStack) -> None:
        self._home, self._stack = home, stack
        self.started: list[Service] = []

    def start(self, name: str, module: str, *arguments: str, **variables: str) -> Service:
        """They stop in the opposite order."""
        log = self._home.prefect / f"{name.lower().replace(' ', '-')}.log"
        process = self._stack.enter_context(tethered.start(module, list(arguments), log, os.environ | variables))
        self.started.append(Service(name, process, log))
        return self.started[-1]

    def serve_metrics(self, port: int) -> None:
        (registry := CollectorRegistry()).register(FolderCollector(self._home.metrics))
        self._stack.callback(start_http_server(port, HOST, registry)[0].shutdown)


@contextmanager
def services(home: Home, ports: dict[str, int]) -> Iterator[Services]:
    """`ports` are by the option that sets each."""
    home.create()
    home.prefect.mkdir(exist_ok=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(home.prefect / "ui.lock", timeout=0))
        except Timeout:
            raise UserError(f"`stackelberg ui` is already running for {home.root}.") from None
        for option, port in ports.items():
            try:
                socket.create_server((HOST, port)).close()
            except OSError as error:
                raise UserError(f"Port {port} cannot be used ({error.strerror}). Pick another with {option}.") from None
        yield Services(home, stack)


def client_settings(home: Home, port: int) -> tuple[dict[str, str], Path]:
    """What a Prefect client needs, and a file of it that only this user can read.

    Whoever can reach a Prefect server can have its worker run code, and other users and web pages can reach loopback.
    """
    file = home.prefect / "ui.env"
    kept = file.read_text().rpartition("PREFECT_API_AUTH_STRING=")[2].strip() if file.exists() else ""
    settings = {"PREFECT_API_URL": f"http://{HOST}:{port}/api"}
    settings["PREFECT_API_AUTH_STRING"] = kept or f"stackelberg:{secrets.token_urlsafe()}"
    file.touch(0o600)
    file.write_text("".join(f"export {name}={value}\n" for name, value in settings.items()))
    return settings, file
