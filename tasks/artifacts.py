"""What the Prefect UI shows of a flow run."""

import re
from contextlib import suppress
from uuid import UUID

from prefect import get_client, get_run_logger
from prefect.artifacts import acreate_markdown_artifact, acreate_progress_artifact, aupdate_progress_artifact
from prefect.events import emit_event
from prefect.exceptions import ObjectNotFound
from prefect.runtime import flow_run
from prefect.states import Crashed

from stackelberg_core.report.markdown import render
from stackelberg_core.report.wording import health_lines, verdict_sentence
from stackelberg_core.search.drift import Health
from stackelberg_core.search.result import Result
from stackelberg_core.search.run import Run
from stackelberg_core.search.state import SearchState
from stackelberg_core.store.home import write_atomically


async def take_over(run: Run) -> UUID:
    """Marks an earlier attempt that was killed as crashed, since it could not. Returns this one's progress bar."""
    marker = run.folder / "flow_run"
    with suppress(FileNotFoundError, ValueError, ObjectNotFound):
        async with get_client() as client:
            earlier = await client.read_flow_run(UUID(marker.read_text()))
            # One that finished the search has only just let go of the lock.
            if earlier.state and earlier.state.is_running() and not (run.folder / "report.html").exists():
                await client.set_flow_run_state(earlier.id, Crashed(message="Resumed by a later run."), force=True)
    write_atomically(marker, str(flow_run.id).encode())
    return await acreate_progress_artifact(0, description=f"Budget used by {run.id}")


async def show_round(bar: UUID, state: SearchState) -> None:
    latest = state.history[-1]
    get_run_logger().info("Round %d: the best scores about %.3f.", latest.number, latest.estimate)
    await aupdate_progress_artifact(bar, round(100 * min(latest.budget_used, 0.99)))


async def show_result(bar: UUID, result: Result) -> None:
    get_run_logger().info("%s. %s", result.verdict, verdict_sentence(result))
    await aupdate_progress_artifact(bar, 100)
    await acreate_markdown_artifact(render(result), _key(result.best.name, "report"), f"Verdict: {result.verdict}")


async def show_health(name: str, health: Health) -> None:
    lines = [f"{title}: {text}" for title, text in health_lines(health).items()]
    get_run_logger().info(" ".join(lines))
    await acreate_markdown_artifact("\n".join(f"- {line}" for line in lines), _key(name, "health"))
    if health.drifted:
        emit_event(
            "stackelberg.drift", {"prefect.resource.id": f"stackelberg.program.{name}"}, payload=health.model_dump()
        )


def _key(name: str, kind: str) -> str:
    return f"{re.sub('[^a-z0-9]', '-', name.lower())}-{kind}"
