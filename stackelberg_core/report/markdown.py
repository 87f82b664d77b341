"""A run's summary, for the Prefect UI. Users' text goes only into code blocks, where it stays text."""

from collections.abc import Sequence

from stackelberg_core.report.wording import changes_by_module, cost_sentence, interval, score_facts, verdict_sentence
from stackelberg_core.search.mutators import fenced
from stackelberg_core.search.result import Result


def render(result: Result) -> str:
    blocks = [f"# {result.run_id}: {result.verdict}", verdict_sentence(result)]
    facts = score_facts(result) | {"Cost": cost_sentence(result.spent), "Stopped because": result.stop_reason}
    blocks.append(fenced("\n".join(f"{name}: {value}" for name, value in facts.items())))
    for heading, module, changes in changes_by_module(result):
        blocks += f"## `{heading}`", fenced(module.instruction)
        for change in changes:
            effect = f", worth {interval(change.effect)} on the search's rows" if change.effect else ""
            blocks += f"Change{effect}:", fenced(change.description)
    rounds = [
        (r.number, f"{r.budget_used:.0%}", f"{r.estimate:.3f}", f"{r.stability:.0%}", f"{r.coupling:.3f}")
        for r in result.rounds
    ]
    blocks += "## Rounds", _table(("Round", "Budget used", "Estimated score", "Stability", "Coupling"), rounds)
    front = [(point.candidate_id, f"{point.estimate:.3f}", f"{point.tokens:.0f}") for point in result.pareto_front]
    blocks += "## Score against tokens", _table(("Candidate", "Estimated score", "Tokens a row"), front)
    return "\n\n".join(blocks) + "\n"


def _table(header: tuple[str, ...], rows: Sequence[Sequence[object]]) -> str:
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in [header, ["---"] * len(header), *rows])
