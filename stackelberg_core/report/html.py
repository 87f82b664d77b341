"""A run's report, or a comparison of two, as one HTML file that needs nothing else."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from stackelberg_core.report import charts, figures, wording
from stackelberg_core.report.records import Records
from stackelberg_core.search.adversary import original_id
from stackelberg_core.search.result import Gain, Result
from stackelberg_core.store.home import Home

_templates = Environment(loader=PackageLoader("stackelberg_core.report"), autoescape=True, undefined=StrictUndefined)
_templates.filters |= {"interval": wording.interval, "cost": wording.cost_sentence}
_templates.globals |= {"interval_bar": figures.interval_bar, "diff": figures.diff}


def render_run(home: Home, result: Result) -> str:
    records = Records(home, result)
    effects = [abs(value) for change in result.changes for _, value in change.effect or ()]
    pairs = figures.paired_rows(records.held_out(challenger=False), records.held_out(challenger=True))
    candidates = records.table("candidates").select("tokens", "estimate").rows()
    return _templates.get_template("run.html").render(
        result=result,
        sentence=wording.verdict_sentence(result),
        facts=wording.score_facts(result)
        | {"Cost": wording.cost_sentence(result.spent), "Stopped": result.stop_reason},
        spend=charts.score_against_spend({"": records}),
        modules=[(*entry, _instruction(result, entry[0])) for entry in wording.changes_by_module(result)],
        effect_reach=max(effects, default=1),
        graph=figures.graph_layout(result.best.graph),
        heat=figures.heat_map(records.game, dict(records.table("changes").select("change_id", "description").rows())),
        deviations=records.game["deviation_gains"],
        charts=[charts.stability(result), charts.pareto_front(result, candidates)],
        changed=figures.changed_rows(pairs) if pairs.height else None,
    )


def _instruction(result: Result, heading: str) -> str:
    original = result.baseline.modules.get(heading.partition(",")[0])
    return original.instruction if original else ""


def render_comparison(home: Home, first: Result, second: Result) -> str:
    """Scores are paired only where both runs used one metric."""
    pairs = figures.paired_rows(Records(home, first).shipped(), Records(home, second).shipped())
    shared: dict[str, Any] = {"gain": None, "changed": None, "rows": pairs.height}
    if pairs.height and first.best.metric == second.best.metric:
        gain = Gain.between(list(pairs["score"]), list(pairs["score_after"]), list(map(original_id, pairs["row_id"])))
        shared |= {"gain": gain, "changed": figures.changed_rows(pairs)}
    names = dict.fromkeys([*first.best.modules, *second.best.modules])
    return _templates.get_template("comparison.html").render(
        runs={"A": first, "B": second},
        spend=charts.score_against_spend({"A: ": Records(home, first), "B: ": Records(home, second)}),
        modules={name: (first.best.modules.get(name), second.best.modules.get(name)) for name in names},
        **shared,
    )
