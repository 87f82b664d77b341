"""Trains a network by self-play, or on puzzles."""

from prefect import flow

from stackelberg_core.selfplay.publishing import Trained, register, tracking
from stackelberg_core.selfplay.training import Training
from stackelberg_tasks.hardware import gpus, holding
from stackelberg_tasks.stage import uncached


@flow(name="train", persist_result=False)
async def train(config: str, home: str | None = None) -> Trained:
    """Plays, learns and tests for some rounds, and registers the best network. Run again, it resumes.

    Args:
        config: The configuration's path on the worker's machine, or an s3:// address.
        home: The folder or s3:// prefix for all state.
    """
    training = Training.from_file(config, home)
    async with holding(gpus({training.config.device})), training.opened():
        with tracking(training) as track:
            while training.progress < 1:
                # These change the learner and keep in step with other processes, so a retry starts at the checkpoint.
                examples = await uncached(training.gather_examples, retry=False)
                error = await uncached(training.learn, retry=False)
                latest = await uncached(training.arena, examples, error, retry=False)
                await uncached(training.checkpoint)
                await uncached(track, latest)
        return await uncached(register, training)
