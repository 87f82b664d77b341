"""Progress: a live bar on a terminal, and a line a stage elsewhere."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console

from stackelberg_app.logs import logs_are_json
from stackelberg_core.search.progress import Progress


def _figures(now: Progress) -> str:
    best = "" if now.best_score is None else f", best about {now.best_score:.3f}"
    return f"{now.spent.calls:,.0f} calls, ${now.spent.usd:,.2f}{best}"


@contextmanager
def progress_bar() -> Iterator[Callable[[Progress], None]]:
    with progress_line() as show:
        yield lambda now: show(now.stage, now.budget_used, _figures(now))


@contextmanager
def progress_line() -> Iterator[Callable[[str, float, str], None]]:
    """Call it with the stage, the share that is done, and any figures."""
    console = Console(stderr=True, highlight=False, quiet=logs_are_json())
    columns = bars.TextColumn("{task.description:<28}"), bars.BarColumn(14), bars.TextColumn("{task.fields[figures]}")
    options = {"console": console, "transient": True, "refresh_per_second": 2, "redirect_stdout": False}
    with bars.Progress(*columns, bars.TimeElapsedColumn(), disable=not console.is_terminal, **options) as bar:  # type: ignore[arg-type]
        row, printed = bar.add_task("starting", total=1, figures=""), set()

        def show(stage: str, share: float, figures: str) -> None:
            bar.update(row, description=stage, completed=min(share, 0.999), figures=figures)
            if not console.is_terminal and stage not in printed:
                printed.add(stage)
                console.print(f"[{share:4.0%}] {stage}" + f" ({figures})" * bool(figures), markup=False, soft_wrap=True)

        yield show
