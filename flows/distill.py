"""Makes a hybrid of a program."""

from prefect import flow, get_run_logger

from stackelberg_core.distillation import job
from stackelberg_core.distillation.publishing import Distilled
from stackelberg_core.search.loading import load_program
from stackelberg_tasks.hardware import gpus_of, holding


@flow(name="distill", persist_result=False)
async def distill(
    program: str, spec: str | None = None, max_loss: float = 0.0, calls: int = 5000, home: str | None = None
) -> Distilled:
    """Trains networks that answer when confident, checks the hybrid on held-out rows, and registers it.

    Args:
        program: A spec, a saved program, or models:/name@alias.
        spec: A spec whose rows to learn from. The default is those of the run that made the program.
        max_loss: The score that may be lost for fewer calls.
        calls: The most model calls to make.
        home: The folder or s3:// prefix for all state.
    """
    async with holding(gpus_of(load_program(program, home))):
        done = await job.distill(program, spec, max_loss, calls, home)
    get_run_logger().info("%s. The hybrid saves %.0f%% of the calls.", done.verdict, 100 * done.saving)
    return done
