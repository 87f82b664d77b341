"""A registered agent. MLflow stores this file as it is and runs it on loading, so nothing is pickled."""

from pathlib import Path
from typing import Any

import pandas as pd
from mlflow.models import set_model
from mlflow.pyfunc.model import PythonModel

from stackelberg_core.datasets.rows import records_of
from stackelberg_core.selfplay.agent import Agent


class TrainedAgent(PythonModel):
    def load_context(self, context: Any) -> None:
        self._agent = Agent.read(Path(context.artifacts["program"]))

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> Any:
        """Takes a question as a dict, or a list or data frame of them. Returns a list of dicts."""
        questions = [model_input] if isinstance(model_input, dict) else records_of(model_input)
        return [answer.model_dump(exclude_none=True) for answer in self._agent.predict(questions)]


set_model(TrainedAgent())
