"""Gives a flow a Prefect server to report to, with no set-up by the user."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from filelock import FileLock

from stackelberg_core.store.home import Home


@contextmanager
def prefect_server(home: Home, meanwhile: Callable[[], None]) -> Iterator[None]:
    """The one at `PREFECT_API_URL`, or else a temporary one on loopback whose records stay in the home.

    Enter it before importing a flow, since Prefect reads its settings on import. `meanwhile` starts slow work.
    """
    home.create()
    home.prefect.mkdir(exist_ok=True)
    os.environ.setdefault("PREFECT_LOGGING_LEVEL", "CRITICAL")
    os.environ.setdefault("PREFECT_SERVER_LOGGING_LEVEL", "CRITICAL")
    if os.environ.get("PREFECT_API_URL"):
        meanwhile()
        yield
        return
    os.environ |= {"PREFECT_HOME": str(home.prefect), "PREFECT_SERVER_EPHEMERAL_ENABLED": "true"}
    from prefect.server.api.server import SubprocessASGIServer

    logging.getLogger("prefect._internal").setLevel(logging.CRITICAL)
    meanwhile()
    server = SubprocessASGIServer()
    try:
        with FileLock(home.prefect / "start.lock"):  # two servers must not migrate one new database at once
            server.start(timeout=180)
        yield
        _flush_events()
    finally:
        server.stop()


def _flush_events() -> None:
    from prefect.events.worker import EventsWorker

    EventsWorker.drain_all(timeout=10)
