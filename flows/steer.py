"""Sweeps steering over concepts and intensities."""

from prefect import flow

from stackelberg_core.steering.exports import Findings, export
from stackelberg_core.steering.sweep import Sweep
from stackelberg_tasks.hardware import gpus_of, holding
from stackelberg_tasks.stage import uncached


@flow(name="steer", persist_result=False)
async def steer(experiment: str, out: str | None = None, home: str | None = None) -> Findings:
    """Scores a benchmark with no steering, with a prompt alone, and at each intensity. Run again, it resumes.

    Args:
        experiment: The experiment's path on the worker's machine, or an s3:// address.
        out: The folder or s3:// prefix for the exports. The default is the run's own.
        home: The folder or s3:// prefix for all state.
    """
    sweep = Sweep.from_file(experiment, home)
    async with holding(gpus_of(sweep.experiment)), sweep.opened():
        await uncached(sweep.read_directions)
        for wave in sweep.waves_left():
            await uncached(sweep.evaluate, wave)
        return await uncached(export, sweep, out)
