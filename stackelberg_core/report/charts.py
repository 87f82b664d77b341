"""Charts as inline SVG. None holds users' text."""

import io
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

import matplotlib as mpl
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from stackelberg_core.report.records import Records
from stackelberg_core.search.result import Result

_COLOURS = "#1f5fa8", "#c2571a"
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


@dataclass
class Chart:
    title: str
    note: str
    svg: Markup = Markup()  # noqa: RUF009


@contextmanager
def _drawing(chart: Chart, x: str, y: str) -> Iterator[Axes]:
    with mpl.rc_context(_STYLE):  # type: ignore[arg-type]
        figure = Figure((4.2, 2.7), layout="constrained")
        axes = figure.add_subplot(xlabel=x, ylabel=y)
        axes.grid(alpha=0.25)
        axes.set_axisbelow(True)
        yield axes
        if axes.get_legend_handles_labels()[0]:
            figure.legend(frameon=False, loc="outside upper right", ncols=2)
        figure.savefig(
            text := io.StringIO(), format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"])
        )
    chart.svg = Markup(text.getvalue()[text.getvalue().index("<svg") :])


def score_against_spend(runs: Mapping[str, Records]) -> Chart:
    """`runs` are by their label in the legend."""
    chart = Chart("Score against spend", "Estimates are from the search's own rows, and tend to run high.")
    with _drawing(chart, "Model calls, cached or not", "Score") as axes:
        for colour, (label, run) in zip(_COLOURS, runs.items(), strict=False):
            result, rounds = run.result, run.table("calls")["round"]
            spent = [int((rounds <= each.number).sum()) for each in result.rounds]
            axes.plot(spent, [each.estimate for each in result.rounds], "o-", color=colour, label=f"{label}estimate")
            axes.plot(len(rounds), result.best.score, "D", color=colour, mfc="white", label=f"{label}held out")
        axes.set_xlim(left=0)
    return chart


def stability(result: Result) -> Chart:
    chart = Chart("Stability", "The share of posterior draws in which no module gains 0.01 by deviating.")
    with _drawing(chart, "Round", "Stability") as axes:
        axes.bar([each.number for each in result.rounds], [each.stability for each in result.rounds], color=_COLOURS[0])
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.yaxis.set_major_formatter(PercentFormatter(1, 0))
        axes.set_ylim(0, 1)
    return chart


def pareto_front(result: Result, candidates: list[tuple[float, float]]) -> Chart:
    chart = Chart("Pareto front", "Each dot is a candidate. None beats one on the line in both score and tokens.")
    with _drawing(chart, "Tokens a row", "Estimated score") as axes:
        axes.plot(*zip(*candidates, strict=True), ".", color="#aaa")
        front = [(point.tokens, point.estimate) for point in result.pareto_front]
        axes.step(*zip(*front, strict=True), "o-", where="post", color=_COLOURS[0])
    return chart
