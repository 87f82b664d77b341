"""What `optimize` prints at the end."""

import os
import shlex

from rich.console import Console
from rich.text import Text

from stackelberg_app.cli.output import print_facts, printable
from stackelberg_core.report.publishing import Outcome
from stackelberg_core.report.wording import (
    changes_by_module,
    cost_sentence,
    interval,
    rewrites_sentence,
    score_facts,
    verdict_sentence,
)

_COLOURS = {"improved": "green", "inconclusive": "yellow", "unchanged": "blue"}


def print_summary(outcome: Outcome, *, reused: bool) -> None:
    result, console = outcome.result, Console(highlight=False, soft_wrap=True)
    console.print(
        Text.assemble((f"{result.verdict}. ", f"bold {_COLOURS[result.verdict]}"), verdict_sentence(result), "\n")
    )
    print_facts(score_facts(result))
    for heading, _, changes in changes_by_module(result) if result.changes else ():
        console.print(Text(f"\n{heading}", "bold"))
        for change in changes:
            effect = f"  {interval(change.effect)}" if change.effect else ""
            console.print(Text.assemble(f"  {printable(change.description)}", (effect, "dim")))
        if not changes:
            print("  no change")
    program, address = _short(result.program), outcome.registration.model
    if outcome.registration.champion:
        address, note = f"models:/{result.best.name}@champion", ", now the champion"
    else:
        note = "; the champion is a later or higher-scoring version" if result.verdict == "improved" else ""
    facts = {"Cost": cost_sentence(result.spent) + " (paid earlier; this run was already finished)" * reused}
    facts |= {"Rewrites": rewrites_sentence(result)} if result.rewrites else {}
    facts |= {"Stopped": result.stop_reason, "Program": program, "Registered": outcome.registration.model + note}
    print()
    print_facts(facts | {"Report": _short(outcome.report)})
    columns = result.best.graph.columns
    print(f"\nNext: stackelberg run {address} " + ('"your input"' if len(columns) == 1 else "--data rows.csv"))


def _short(path: str) -> str:
    return shlex.quote(path if "://" in path else min(path, os.path.relpath(path), key=len))
