"""A program or an agent as an MLflow model."""

import shutil
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path

import mlflow

from stackelberg_core.store.home import write_files

_NOT_NEEDED_TO_PREDICT = (
    "alembic",
    "duckdb",
    "fastapi",
    "highspy",
    "httptools",
    "matplotlib",
    "nvidia",
    "openpyxl",
    "pandera",
    "prefect",
    "s3fs",
    "sqlalchemy",
    "starlette",
    "typer",
    "uvicorn",
)


def save_model(files: Mapping[str, bytes], loader: Path, scratch: Path) -> str:
    """The model carries the library's code, so that loading it needs only published packages."""
    package = Path(__file__).parents[1]
    code = shutil.copytree(package, scratch / package.name, ignore=shutil.ignore_patterns("__pycache__"))
    write_files(scratch / "program", files)
    listed = metadata.requires("stackelberg-core") or []
    mlflow.pyfunc.save_model(
        str(scratch / "model"),
        python_model=str(loader),
        artifacts={"program": str(scratch / "program")},
        code_paths=[str(code)],
        pip_requirements=[r for r in listed if "extra ==" not in r and not r.startswith(_NOT_NEEDED_TO_PREDICT)],
    )
    return str(scratch / "model")
