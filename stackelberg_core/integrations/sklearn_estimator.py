"""The optimizer as the last step of a scikit-learn pipeline."""

from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from stackelberg_core.blocking import run_blocking
from stackelberg_core.datasets.rows import as_row, as_text, records_of
from stackelberg_core.errors import UserError
from stackelberg_core.metrics.builtin import plain
from stackelberg_core.models.gateway import Gateway
from stackelberg_core.program.module import Module
from stackelberg_core.search.optimizer import StackelbergOptimizer
from stackelberg_core.search.scoring import score_rows
from stackelberg_core.search.spec import OptimizerConfig


class StackelbergEstimator(BaseEstimator):  # type: ignore[misc]
    """`X` is a data frame, a list of dicts, or texts for the column `input`. After `fit`, `result_` has the verdict."""

    def __init__(
        self,
        modules: Mapping[str, Module | Mapping[str, Any]],
        task_executor: Callable[..., Any] | None = None,
        config: OptimizerConfig | None = None,
        home: str | None = None,
    ) -> None:
        self.modules, self.task_executor, self.config, self.home = modules, task_executor, config, home

    def fit(self, X: Any, y: Any) -> Self:  # noqa: N803
        rows = self._labelled(X, y)
        optimizer = StackelbergOptimizer(self.modules, rows, self.task_executor, self.config, home=self.home)
        self.result_ = optimizer.optimize_sync()
        self.labels_ = {plain(as_text(label)): label for label in y}
        return self

    def predict(self, X: Any) -> Any:  # noqa: N803
        """An answer that spells one of the labels seen in `fit` comes back as that label, with its type."""
        check_is_fitted(self)
        answers = [self.labels_.get(plain(answer), answer) for answer in self.result_.best.predict(_rows(X))]
        return np.array(answers, dtype=None if len(set(map(type, answers))) == 1 else object)

    def score(self, X: Any, y: Any) -> float:  # noqa: N803
        """By the program's own metric."""
        check_is_fitted(self)
        program = self.result_.best
        needed = [*program.graph.columns, program.target]
        rows = {f"row {at}": as_row(row, needed, (), at) for at, row in enumerate(self._labelled(X, y), 1)}

        async def scored() -> float:
            async with Gateway(program.language_models()) as gateway:
                return (await score_rows(program, rows, gateway)).score

        return run_blocking(scored())

    def _labelled(self, features: Any, labels: Any) -> list[dict[str, Any]]:
        if len(rows := _rows(features)) != len(labels):
            raise UserError(f"X has {len(rows)} rows and y has {len(labels)}.")
        return [
            {**row, (self.config or OptimizerConfig()).target: label} for row, label in zip(rows, labels, strict=True)
        ]


def _rows(features: Any) -> list[Any]:
    if isinstance(features, np.ndarray) and features.ndim == 2:
        if features.shape[1] != 1:
            raise UserError("The columns of X need names. Pass a data frame, or use set_output(transform='pandas').")
        features = features[:, 0]
    return [row if isinstance(row, Mapping) else {"input": row} for row in records_of(features)]
