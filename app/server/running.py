"""From the socket to the last request."""

import ipaddress
import signal
import socket
from collections.abc import Callable, Sequence

import uvicorn

from stackelberg_app.server.options import Options
from stackelberg_core.errors import UserError

_SHORTEST_TOKEN, _DRAIN_SECONDS = 16, 50


def bound(host: str, port: int, token: str | None) -> socket.socket:
    """It does not listen yet, so clients are refused, and not kept waiting, while models load."""
    if token and not (len(token) >= _SHORTEST_TOKEN and token.isascii() and token.isprintable()):
        raise UserError(f"STACKELBERG_SERVER_TOKEN needs {_SHORTEST_TOKEN} or more plain characters.")
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if not (token or ipaddress.ip_address(address[0]).is_loopback):
            raise UserError(
                f"Other machines can reach {host}, so the server needs a token. Set STACKELBERG_SERVER_TOKEN, "
                "for example to the output of `openssl rand -hex 32`."
            )
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except OSError as error:
        raise UserError(f"Cannot listen on {host}, port {port} ({error.strerror}). Change --host or --port.") from None
    return listener


async def serve(
    sources: Sequence[str],
    specs: Sequence[str],
    listener: socket.socket,
    options: Options,
    announce: Callable[[list[str]], None],
) -> None:
    from stackelberg_app.server.api import create_app
    from stackelberg_app.server.catalog import Catalog
    from stackelberg_app.server.jobs import Jobs
    from stackelberg_core.store.home import Home

    (home := Home.at()).create()
    catalog, jobs = Catalog(sources, home, options), Jobs(specs, home)
    async with catalog.opened(), jobs.opened():
        if not (catalog.served or specs):
            raise UserError("No program is a champion yet. Name one to serve, or a spec to optimize with --spec.")
        app = create_app(catalog, jobs, options, listener.getsockname()[0])
        quiet = {"log_level": "warning", "access_log": False, "server_header": False}
        config = uvicorn.Config(app, lifespan="off", timeout_graceful_shutdown=_DRAIN_SECONDS, **quiet)  # type: ignore[arg-type]
        server = uvicorn.Server(config)
        # uvicorn raises the signal again once it has drained, which would end the process before the audit is written.
        for stop in (signal.SIGINT, signal.SIGTERM):
            signal.signal(stop, server.handle_exit)
        listener.listen(config.backlog)
        announce(list(catalog.served))
        await server.serve([listener])
