"""MLflow: a record of each run, and its program as a registered model."""

import logging
import os
import re
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mlflow
from filelock import FileLock
from mlflow.entities import Metric, Param, RunInfo, RunTag
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from stackelberg_core.errors import UserError
from stackelberg_core.store.home import Home
from stackelberg_core.store.mlflow_database import bring_up_to_date
from stackelberg_core.store.packaging import save_model
from stackelberg_core.store.prompts import load_prompt, save_prompt

CHAMPION = "champion"
_RUN_ID, _RIVALS, _SCORE = "stackelberg.run_id", "stackelberg.held_out", "stackelberg.score"
_PROGRAM_LOADER = Path(__file__).with_name("pyfunc.py")


@dataclass(frozen=True)
class Entry:
    run_id: str
    name: str
    files: Mapping[str, bytes]  # the program's, by name
    params: Mapping[str, Any]
    metrics: Sequence[tuple[str, float, int]]  # name, value, step
    texts: Mapping[str, str]  # by artifact path
    verdict: str
    score: float
    held_out_id: str  # entries that share it were scored in the same way on the same rows
    challenged: int | None = None  # the version that the verdict was against
    loader: Path = _PROGRAM_LOADER  # what MLflow runs to load the files


class Registry:
    """At `MLFLOW_TRACKING_URI`, or else in SQLite under the home."""

    def __init__(self, home: Home) -> None:
        self._home, self._given = home, os.environ.get("MLFLOW_TRACKING_URI")
        self.uri = self._given or f"sqlite:///{home.mlflow / 'mlflow.db'}"
        self.is_served = self.uri.startswith(("http", "databricks"))

    def register(self, entry: Entry) -> tuple[int, bool]:
        """The version, and whether it is the champion. Registering one run again adds nothing."""
        with self._client() as client:
            if not client.search_registered_models(f"name = '{entry.name}'"):
                client.create_registered_model(entry.name)
            found = client.search_model_versions(f"name = '{entry.name}' and tags.`{_RUN_ID}` = '{entry.run_id}'")
            version = int(found[0].version) if found else self._add_version(client, entry)
            holder = client.get_registered_model(entry.name).aliases.get(CHAMPION)
            if entry.verdict == "improved" and (holder is None or _outranks(entry, version, client, int(holder))):
                client.set_registered_model_alias(entry.name, CHAMPION, str(holder := version))
        return version, holder is not None and int(holder) == version

    def log(self, name: str, run_id: str, metrics: Sequence[tuple[str, float, int]]) -> None:
        """While the run goes on. `register` later adds to the same record."""
        with self._client() as client:
            client.log_batch(self._record(client, name, run_id).run_id, _stamped(metrics))

    def held_out_id(self, name: str, version: int) -> str | None:
        with self._client() as client:
            return dict(client.get_model_version(name, str(version)).tags).get(_RIVALS)

    def save_prompts(self, texts: Mapping[str, str], note: str) -> None:
        with self._client() as client:
            for name, text in texts.items():
                save_prompt(client, name, text, note, CHAMPION)

    def prompt(self, uri: str) -> str:
        with self._client(f"There is no {uri}. ") as client:
            return load_prompt(client, uri)

    def prepare(self) -> None:
        """Creates the store if it is new."""
        if not self.is_served:
            with self._client() as client:
                client.search_registered_models(max_results=1)

    def champion(self, name: str) -> tuple[int, str] | None:
        """Its version, and the run that made it."""
        with self._client() as client:
            found = client.search_registered_models(f"name = '{name}'")
            if not found or not (holder := client.get_registered_model(name).aliases.get(CHAMPION)):
                return None
            return int(holder), client.get_model_version(name, str(holder)).tags.get(_RUN_ID, "")

    def champions(self) -> list[str]:
        """The names that have one."""
        with self._client() as client:
            found = list(page := client.search_registered_models(max_results=1000))
            while page.token:
                found += (page := client.search_registered_models(max_results=1000, page_token=page.token))
            return [
                m.name
                for m in found
                if CHAMPION in m.aliases and _RUN_ID in client.get_model_version(m.name, str(m.aliases[CHAMPION])).tags
            ]

    def resolve(self, uri: str) -> tuple[str, int]:
        """The name and the version at `models:/name@alias` or `models:/name/version`."""
        if not (parsed := re.fullmatch(r"models:/([^/@]+)(?:@([^/@]+)|/(\d+))", uri)):
            raise UserError(f"{uri} is not a model's address. Write models:/name@alias or models:/name/version.")
        name, alias, number = parsed.groups()
        if number:
            return name, int(number)
        with self._client(f"There is no {uri}. Only an improved verdict sets @{CHAMPION}. ") as client:
            return name, int(client.get_model_version_by_alias(name, alias).version)

    def fetch(self, uri: str) -> Path:
        """Copies the program at `uri` into the home. Returns its folder."""
        name, number = self.resolve(uri)
        with self._client(f"There is no {uri}. ") as client:
            version = client.get_model_version(name, str(number))
            folder = self._home.mlflow / "fetched" / str(version.run_id)
            if not folder.exists():
                with tempfile.TemporaryDirectory(dir=self._home.mlflow) as scratch:
                    source = get_artifact_repository(str(version.source), tracking_uri=self.uri, registry_uri=self.uri)
                    folder.parent.mkdir(exist_ok=True)
                    Path(source.download_artifacts("artifacts/program", scratch)).rename(folder)
        return folder

    @contextmanager
    def _client(self, if_missing: str = "") -> Iterator[mlflow.MlflowClient]:
        self._home.create()
        self._home.mlflow.mkdir(exist_ok=True)
        logging.getLogger("mlflow").setLevel(logging.ERROR)
        os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
        # Processes that create one new store at once crash in its migrations.
        with FileLock(self._home.mlflow / "lock"):
            if not self._given:
                bring_up_to_date(self._home.mlflow)
            try:
                yield mlflow.MlflowClient(self.uri, self.uri)
            except MlflowException as error:
                missing = error.error_code in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE")
                raise UserError(f"{if_missing * missing}MLflow says: {error.message}") from error

    def _record(self, client: mlflow.MlflowClient, name: str, run_id: str) -> RunInfo:
        """MLflow's run for one of ours, which is made if it is new."""
        experiment = client.get_experiment_by_name(name)
        if experiment and experiment.lifecycle_stage == "deleted":
            client.restore_experiment(experiment.experiment_id)
        # Left to itself, a database store writes artifacts into whichever folder is current.
        location = None if self.is_served else (self._home.mlflow / "artifacts").as_uri()
        experiment_id = experiment.experiment_id if experiment else client.create_experiment(name, location)
        found = client.search_runs([experiment_id], f"tags.`{_RUN_ID}` = '{run_id}' and status = 'RUNNING'")
        run = found[0] if found else client.create_run(experiment_id, tags={_RUN_ID: run_id}, run_name=run_id)
        return run.info

    def _add_version(self, client: mlflow.MlflowClient, entry: Entry) -> int:
        tags = {_RUN_ID: entry.run_id, "stackelberg.verdict": entry.verdict}
        tags |= {_RIVALS: entry.held_out_id, _SCORE: repr(entry.score)}
        run, params = self._record(client, entry.name, entry.run_id), entry.params.items()
        # An earlier attempt may have logged other values, and MLflow refuses to change one.
        known = client.get_run(run.run_id).data.params
        new = [Param(name, str(value)) for name, value in params if name not in known]
        client.log_batch(run.run_id, _stamped(entry.metrics), new, [RunTag(*tag) for tag in tags.items()])
        for path, text in entry.texts.items():
            client.log_text(run.run_id, text, path)
        with tempfile.TemporaryDirectory() as scratch:
            client.log_artifacts(run.run_id, save_model(entry.files, entry.loader, Path(scratch)), "model")
        client.set_terminated(run.run_id)
        return int(client.create_model_version(entry.name, f"{run.artifact_uri}/model", run.run_id, tags=tags).version)


def _stamped(metrics: Sequence[tuple[str, float, int]]) -> list[Metric]:
    return [Metric(name, value, int(time.time() * 1000), step) for name, value, step in metrics]


def _outranks(entry: Entry, version: int, client: mlflow.MlflowClient, holder: int) -> bool:
    """A run beats its own baseline, which does not entitle it to unseat a champion that did better on the same rows."""
    if entry.challenged is not None:
        return entry.challenged == holder
    tags = client.get_model_version(entry.name, str(holder)).tags
    return version > holder and (tags.get(_RIVALS) != entry.held_out_id or entry.score > float(tags[_SCORE]))
