"""Stops the libraries under us from calling home."""

import os

_NO_CALLS_HOME = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "WANDB_ERROR_REPORTING": "false",
}


def stay_private() -> None:
    """Call it before importing Prefect, MLflow or transformers. A variable that the user has set is kept."""
    for name, value in _NO_CALLS_HOME.items():
        os.environ.setdefault(name, value)
