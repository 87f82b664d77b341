"""Progress: a live bar on a terminal, and a line a stage elsewhere."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console

from stackelberg_app.logs import logs_are_json
from stackelberg_core.progress import Progress, reporting_to

_SHOWN = {
    "calls": "{:,.0f} calls",
    "cost_usd": "${:,.2f}",
    "score": "best about {:.3f}",
    "error": "error {:.3f}",
    "arena": "arena {:.2f}",
}


@contextmanager
def progress_bar() -> Iterator[None]:
    console = Console(stderr=True, highlight=False, quiet=logs_are_json())
    columns = bars.TextColumn("{task.description:<28}"), bars.BarColumn(14), bars.TextColumn("{task.fields[figures]}")
    options = {"console": console, "transient": True, "refresh_per_second": 2, "redirect_stdout": False}
    with bars.Progress(*columns, bars.TimeElapsedColumn(), disable=not console.is_terminal, **options) as bar:  # type: ignore[arg-type]
        row, printed = bar.add_task("starting", total=1, figures=""), set()

        def show(now: Progress) -> None:
            figures = ", ".join(form.format(now.figures[name]) for name, form in _SHOWN.items() if name in now.figures)
            bar.update(row, description=now.stage, completed=min(now.done, 0.999), figures=figures)
            if not console.is_terminal and now.stage not in printed:
                printed.add(now.stage)
                line = f"[{now.done:4.0%}] {now.stage}" + f" ({figures})" * bool(figures)
                console.print(line, markup=False, soft_wrap=True)

        with reporting_to(show):
            yield
