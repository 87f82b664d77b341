"""Gives a flow a Prefect server to report to, with no set-up by the user."""

import os
import secrets
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module

from stackelberg_core.environment import TEMPORARY_SERVER
from stackelberg_core.errors import UserError
from stackelberg_core.store.home import Home


@contextmanager
def prefect_server(home: Home, meanwhile: Callable[[], object]) -> Iterator[None]:
    """The one at `PREFECT_API_URL`, or else a temporary one on loopback whose records stay in the home.

    `meanwhile` runs while the server starts. Import Prefect only inside, since it reads its settings on import.
    """
    home.create()
    home.prefect.mkdir(exist_ok=True)
    for name in ("LOGGING_LEVEL", "INTERNAL_LOGGING_LEVEL", "SERVER_LOGGING_LEVEL"):
        os.environ.setdefault(f"PREFECT_{name}", "CRITICAL")
    if os.environ.get("PREFECT_API_URL"):
        meanwhile()
        check_server()
        yield
        return
    password = f"stackelberg:{secrets.token_hex()}"  # other users of this machine can reach loopback too
    # -P keeps the user's own modules, such as a flows.py, from shadowing a library's.
    command = [sys.executable, "-P", "-m", "stackelberg_app.temporary_server", str(home.prefect / "start.lock")]
    client = {"PREFECT_HOME": str(home.prefect), "PREFECT_API_AUTH_STRING": password}
    environment = os.environ | client | {"PREFECT_SERVER_API_AUTH_STRING": password, "PREFECT_UI_ENABLED": "false"}
    environment["PREFECT_SERVER_REGISTER_BLOCKS_ON_START"] = "false"  # no flow here uses a stored one
    with (log_path := home.prefect / "server.log").open("ab") as log:
        # In a session of its own it outlives Ctrl-C for long enough to be told how the flow ended.
        server = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, env=environment, start_new_session=True
        )
    with server:
        assert server.stdout
        port = server.stdout.readline().decode().strip()
        client |= {"PREFECT_API_URL": f"http://127.0.0.1:{port}/api", TEMPORARY_SERVER: "1"}
        os.environ |= client
        try:
            try:
                meanwhile()
                import_module("prefect.flow_engine")
            except BaseException:
                server.kill()  # a mistake should not wait for it to start
                raise
            if not server.stdout.readline():
                raise UserError(f"Prefect's temporary server did not start. See {log_path}.")
            try:
                yield
            finally:
                _flush_events()
        finally:
            for name in client:
                del os.environ[name]


def check_server() -> None:
    import httpx
    from prefect import get_client

    try:
        with get_client(sync_client=True) as client:
            client.api_version()
    except httpx.HTTPError as error:
        raise UserError(
            f"The Prefect server at PREFECT_API_URL cannot be used: {error}. Check PREFECT_API_AUTH_STRING or "
            "PREFECT_API_KEY, or unset the address to use a temporary server."
        ) from None


def _flush_events() -> None:
    from prefect.events.worker import EventsWorker

    EventsWorker.drain_all(timeout=10)
