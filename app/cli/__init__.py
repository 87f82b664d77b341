"""The `stackelberg` command. Each command imports what it needs when it runs, so that `--help` is instant."""

import io
import logging
import sys
from typing import Annotated

import typer

from stackelberg_app.cli import (
    batch,
    deploy,
    distill,
    evaluate,
    export,
    generate,
    init,
    monitor,
    optimize,
    report,
    run,
    search,
    serve,
    solve,
    sql,
    steer,
    train,
    ui,
    validate,
)
from stackelberg_app.logs import start_logging
from stackelberg_core.errors import UserError

app = typer.Typer(
    help="Tunes programs made of several language-model calls, and proves the gain on held-out rows.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for module in (
    init,
    validate,
    optimize,
    evaluate,
    run,
    report,
    export,
    distill,
    serve,
    sql,
    generate,
    batch,
    search,
    monitor,
    ui,
    deploy,
    solve,
    steer,
    train,
):
    app.command()(getattr(module, module.__name__.rpartition(".")[2]))


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(version("stackelberg-core"))
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version and exit.")] = False,
) -> None:
    pass


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a narrow locale must not lose a paid result
    start_logging()
    try:
        app()
    except (UserError, OSError) as error:
        logging.getLogger("stackelberg").error("%s", error)
        sys.exit(2 if isinstance(error, UserError) else 1)
