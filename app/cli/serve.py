import os
from typing import Annotated

import typer

from stackelberg_app.cli.output import UseCache, print_facts
from stackelberg_app.server.options import Options

_USUAL = Options()


def serve(
    programs: Annotated[
        list[str] | None, typer.Argument(help="Programs or agents, in any form. The default is every champion.")
    ] = None,
    specs: Annotated[
        list[str] | None, typer.Option("--spec", help="One that POST /optimize may run. Repeatable.")
    ] = None,
    host: Annotated[str, typer.Option(help="Any but loopback needs STACKELBERG_SERVER_TOKEN.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    cors: Annotated[
        list[str] | None, typer.Option(help="An origin whose pages may call the server. Repeatable.")
    ] = None,
    max_body_kb: Annotated[int, typer.Option(min=1)] = _USUAL.max_body_kb,
    max_simulations: Annotated[int, typer.Option(min=0)] = _USUAL.max_simulations,
    max_queue: Annotated[int, typer.Option(min=1, help="Requests being worked on at once.")] = _USUAL.max_queue,
    rate: Annotated[float, typer.Option(min=0.001, help="Requests a second from one address.")] = _USUAL.rate,
    slow_seconds: Annotated[float, typer.Option(min=0, help="Warn of a slower request.")] = _USUAL.slow_seconds,
    poll_seconds: Annotated[float, typer.Option(min=0.05, help="Between looks at an alias.")] = _USUAL.poll_seconds,
    cache: UseCache = _USUAL.cache,
) -> None:
    """Answer requests over HTTP. A moved alias is picked up, and SIGTERM or Ctrl-C drains."""
    import asyncio

    from stackelberg_app.server import running

    token = os.environ.pop("STACKELBERG_SERVER_TOKEN", "").strip() or None  # the runs that it starts do not need it
    limits = max_body_kb, max_simulations, max_queue, rate, slow_seconds, poll_seconds
    with running.bound(host, port, token) as listener:
        url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"

        def announce(names: list[str]) -> None:
            print_facts({"Address": url, "Docs": f"{url}/docs", "Serving": ", ".join(names) or "nothing yet"})
            print(flush=True)

        asyncio.run(
            running.serve(programs or [], specs or [], listener, Options(token, cors or (), *limits, cache), announce)
        )
