"""The `stackelberg` command. Each command imports what it needs when it runs, so that `--help` is instant."""

import io
import sys

import typer

from stackelberg_app.cli import evaluate, init, optimize, run, solve, sql, validate
from stackelberg_core.errors import UserError

app = typer.Typer(
    help="Tunes programs made of several language-model calls, and proves the gain on held-out rows.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (init.init, validate.validate, optimize.optimize, evaluate.evaluate, run.run, sql.sql, solve.solve):
    app.command()(command)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a narrow locale must not lose a paid result
    try:
        app()
    except UserError as error:
        from stackelberg_app.cli.output import printable

        print(f"Error: {printable(error)}", file=sys.stderr)
        sys.exit(2)
    except OSError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
