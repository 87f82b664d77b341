"""The registered model. MLflow stores this file as it is and runs it on loading, so nothing is pickled."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pandas as pd
from mlflow.models import set_model
from mlflow.pyfunc.model import PythonModel

from stackelberg_core.program.files import read_program
from stackelberg_core.program.predict import predict


class Program(PythonModel):
    def load_context(self, context: Any) -> None:
        self._program = read_program(Path(context.artifacts["program"]))

    # Any other hint makes MLflow enforce it, or warn.
    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> Any:
        """Takes a data frame, a dict or a list of them, or bare text for a program with one input. Returns a list."""
        if hasattr(model_input, "to_dict"):
            model_input = model_input.to_dict("records")
        elif isinstance(model_input, dict) and all(isinstance(value, list) for value in model_input.values()):
            model_input = [dict(zip(model_input, row, strict=True)) for row in zip(*model_input.values(), strict=True)]
        rows = [model_input] if isinstance(model_input, dict | str) else list(model_input)
        with ThreadPoolExecutor(1) as thread:
            return [
                trace.require_answer() for trace in thread.submit(asyncio.run, predict(self._program, rows)).result()
            ]


set_model(Program())
