"""The registered model. MLflow stores this file as it is and runs it on loading, so nothing is pickled."""

from pathlib import Path
from typing import Any

import pandas as pd
from mlflow.models import set_model
from mlflow.pyfunc.model import PythonModel

from stackelberg_core.program.files import read_program


def _rows(given: Any) -> Any:
    if isinstance(given, dict) and all(pd.api.types.is_list_like(value) for value in given.values()):
        return [dict(zip(given, row, strict=True)) for row in zip(*given.values(), strict=True)]
    return [given] if isinstance(given, dict | str) else given


class Program(PythonModel):
    def load_context(self, context: Any) -> None:
        self._program = read_program(Path(context.artifacts["program"]))

    # Any other hint makes MLflow enforce it, or warn.
    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> Any:
        """Takes a data frame, a dict or a list of them, or bare text for a program with one input. Returns a list."""
        return self._program.predict(_rows(model_input))


set_model(Program())
