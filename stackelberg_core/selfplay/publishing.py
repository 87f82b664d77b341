"""Where a training run is recorded: MLflow, and Weights & Biases if asked for."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from stackelberg_core.errors import UserError, needs_extra
from stackelberg_core.selfplay.agent import Agent
from stackelberg_core.selfplay.training import Round, Training
from stackelberg_core.store.home import write_files
from stackelberg_core.store.records import Stored
from stackelberg_core.store.registry import Entry, Registry


class Trained(Stored):
    run_id: str
    name: str
    rounds: int
    seconds: float
    parameters: int
    figures: dict[str, float]
    agent: str  # its folder
    version: int
    champion: bool


@contextmanager
def tracking(training: Training) -> Iterator[Callable[[Round], None]]:
    registry = Registry(training.home)
    with ExitStack() as running:
        also = running.enter_context(_wandb_run(training)) if training.config.wandb else None

        def track(latest: Round) -> None:
            figures = latest.model_dump(exclude={"round"})
            registry.log(training.config.name, training.id, [(n, float(v), latest.round) for n, v in figures.items()])
            if also:
                also.log(figures, step=latest.round)

        yield track


def _wandb_run(training: Training) -> Any:
    try:
        import wandb
    except ImportError:
        raise UserError(needs_extra("Logging to Weights & Biases", "wandb")) from None
    assert training.config.wandb
    quiet = wandb.Settings(silent=True, console="off", disable_git=True, x_disable_meta=True)
    options = {"id": training.id, "resume": "allow", "dir": training.home.local, "settings": quiet}
    try:
        return wandb.init(**training.config.wandb.model_dump(), config=_parameters(training), **options)  # type: ignore[arg-type]
    except wandb.Error as error:
        raise UserError(f"wandb: {error}") from None


def _parameters(training: Training) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in training.config.model_dump(mode="json").items():
        flat |= {f"{name}.{key}": inner for key, inner in value.items()} if isinstance(value, dict) else {name: value}
    return flat


def finished(training: Training) -> Trained | None:
    done = Trained.load(training.folder / "trained.json")
    return done and done.model_copy(update={"agent": str(training.folder / "agent")})


def register(training: Training) -> Trained:
    """The best network becomes the champion if there is none, or if it beats the champion."""
    if done := finished(training):
        return done
    config, registry = training.config, Registry(training.home)
    figures = training.course.examine(training.best, training.random("examine"))
    files = Agent(config, training.best.state_dict()).files()
    write_files(training.folder / "agent", files)
    holder = registry.champion(config.name)
    version, champion = registry.register(
        Entry(
            run_id=training.id,
            name=config.name,
            files=files,
            params=_parameters(training),
            metrics=[(name, value, len(training.history)) for name, value in figures.items()],
            texts={},
            verdict="improved" if not holder or _beats(training, registry, holder[0]) else "unchanged",
            score=next(iter(figures.values())),
            held_out_id=training.game_id,
            challenged=holder[0] if holder else None,
            loader=Path(__file__).with_name("pyfunc.py"),
        )
    )
    done = Trained(
        run_id=training.id,
        name=config.name,
        rounds=len(training.history),
        seconds=training.history[-1].seconds,
        parameters=sum(weights.numel() for weights in training.best.parameters()),
        figures=figures,
        agent=str(training.folder / "agent"),
        version=version,
        champion=champion,
    )
    done.save(training.folder / "trained.json")
    return done


def _beats(training: Training, registry: Registry, version: int) -> bool:
    """A champion of another game, or a program of the same name, is never unseated."""
    if registry.held_out_id(training.config.name, version) != training.game_id:
        return False
    holder = Agent.read(registry.fetch(f"models:/{training.config.name}/{version}")).network
    return training.course.contest(training.best, holder.to(training.best.device), training.random("champion")) > 0.5


async def train(config: str | Path, home: str | Path | None = None) -> Trained | None:
    """The training of `stackelberg train`, without Prefect. Under `torchrun`, only the first process gets a result."""
    async with Training.from_file(config, home).opened() as training:
        if training.team.rank:
            training.run_rounds()
            return None
        with tracking(training) as track:
            training.run_rounds(track)
        return register(training)
