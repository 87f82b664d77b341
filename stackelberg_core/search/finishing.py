"""Ends a run: the verdict, the program that ships, and their records."""

from datetime import UTC, datetime

from stackelberg_core.hashing import digest
from stackelberg_core.models.prices import cost_usd
from stackelberg_core.program.candidate import SystemCandidate
from stackelberg_core.program.files import FILE_NAME, program_files
from stackelberg_core.search.explanation import record_candidates, record_changes
from stackelberg_core.search.result import Gain, KeptChange, Result, ScoredProgram, Spent
from stackelberg_core.search.run import Run
from stackelberg_core.search.state import SearchState
from stackelberg_core.search.verdict import CALIBRATION, compare
from stackelberg_core.store.home import write_files


async def verify(run: Run, state: SearchState) -> Result:
    run.evidence.restore(state.parts)
    run.announce("checking on held-out rows")
    beliefs = run.beliefs(state)
    front = record_candidates(run, state, beliefs)
    outcome = await compare(run, state)
    incumbent = run.champion.program if run.champion else run.baseline
    kept = () if outcome.verdict == "unchanged" else outcome.genomes
    best, effects = outcome.challenger if kept else incumbent, record_changes(run, state, beliefs, sum(kept, ()))
    changes = [
        KeptChange(part=part, module=best.graph.output, description="calibrated labels", effect=None)
        if i == CALIBRATION
        else KeptChange(
            part=part, module=state.changes[i].module, description=beliefs.space.describe(i), effect=effects[i]
        )
        for part, genome in enumerate(kept)
        for i in sorted(genome, key=lambda i: i == CALIBRATION)
    ]
    write_files(run.folder / "program", program_files(best))
    row_ids = run.rows.held_out_ids
    result = Result(
        run_id=run.id,
        verdict=outcome.verdict,
        stop_reason=state.stop_reason or "",
        baseline=_scored(incumbent, outcome.before),
        best=_scored(best, outcome.after if kept else outcome.before),
        gain=outcome.gain if outcome.gain and kept else Gain(),
        challenger_gain=outcome.gain,
        confidence=outcome.confidence,
        held_out_rows=outcome.rows,
        objectives=tuple(m if kept else m.model_copy(update={"after": m.before}) for m in outcome.measures),
        cost_limit=run.spec.cost_limit.amount if run.spec.cost_limit else None,
        challenger_over_limit=not outcome.within_limit[1],
        held_out_id=digest([(i, row[best.target]) for i, row in zip(row_ids, run.rows.held_out, strict=True)]),
        look=outcome.look,
        challenged=run.champion.version if run.champion else None,
        changes=tuple(changes),
        rewrites=len(state.proposals),
        usable_rewrites=sum(bool(proposal.edits) for proposal in state.proposals),
        pareto_front=tuple(front),
        rounds=state.history,
        spent=_spent(run),
        program=str(run.folder / "program" / FILE_NAME),
    )
    _record(run, result)
    run.announce(f"the verdict is {result.verdict}", score=result.best.score)
    return result


def _scored(program: SystemCandidate, score: float) -> ScoredProgram:
    return ScoredProgram.model_construct(**dict(program), score=score)


def _spent(run: Run) -> Spent:
    """Over all attempts at this run. Answers from the cache cost nothing."""
    billed = run.gateway.account.billed
    priced = all(cost_usd(model, 1, 1) is not None for model in run.spec.models.values())
    usd = round(billed.usd, 9) + 0.0 if priced else None
    return Spent(calls=round(billed.calls), tokens=round(billed.tokens), usd=usd, seconds=round(billed.seconds, 2))


def _record(run: Run, result: Result) -> None:
    prompts = [
        {"program": title, "module": name, "instruction": module.instruction, "template": module.template}
        | {"demos": len(module.demos), "nearest": module.nearest, "part": number, "share": share}
        for title, program in (("baseline", result.baseline), ("best", result.best))
        for number, (share, part) in enumerate(program.parts)
        for name, module in part.modules.items()
    ]
    run.tables.write("objectives", "all", [measure.model_dump() for measure in result.objectives])
    run.tables.write("prompts", "all", prompts)
    row = result.model_dump(include={"verdict", "stop_reason", "program", "held_out_rows", "look", "challenged"})
    row |= {"name": run.spec.name, "metric": run.spec.metric, "seed": run.spec.seed, "rounds": len(result.rounds)}
    row |= {"baseline_score": result.baseline.score, "best_score": result.best.score, "finished_at": datetime.now(UTC)}
    row |= {"gain": result.gain.mean, "gain_low": result.gain.low, "gain_high": result.gain.high}
    run.tables.write("runs", "all", [row | result.spent.model_dump()])
    # Last, because this file marks the run as finished.
    result.save(run.folder / "result.json")
