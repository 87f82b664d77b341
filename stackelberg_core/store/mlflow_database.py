"""The SQLite store that MLflow keeps in a home."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import mlflow
from mlflow import db

from stackelberg_core.store.home import write_atomically

_PLACES = {
    "runs": ["artifact_uri"],
    "model_versions": ["source", "storage_location"],
    "experiments": ["artifact_location"],
}


def bring_up_to_date(folder: Path) -> None:
    """After a move, or an upgrade of MLflow. Call it under the store's lock."""
    stamp, now = folder / "opened_as", f"{mlflow.__version__} {folder}"
    if stamp.exists() and stamp.read_text("utf-8") == now:
        return
    if (folder / "mlflow.db").exists():
        _migrate(folder)
        _follow_move(folder)
    write_atomically(stamp, now.encode())


def _migrate(folder: Path) -> None:
    """MLflow does this by itself only if it finds a table missing, and otherwise refuses the store."""
    shutil.copyfile(folder / "mlflow.db", folder / "mlflow.db.before")  # its migrations are not transactional
    db.upgrade.main([f"sqlite:///{folder / 'mlflow.db'}"], standalone_mode=False)


def _follow_move(folder: Path) -> None:
    """MLflow records whole paths and has no call to change them, so a home that was moved would lose its models."""
    here, query = (folder / "artifacts").as_uri(), "SELECT DISTINCT artifact_location FROM experiments"
    with closing(sqlite3.connect(folder / "mlflow.db")) as database, database:
        for (old,) in database.execute(query).fetchall():
            if old != here and old.startswith("file:") and old.endswith("/mlflow/artifacts"):
                for table, columns in _PLACES.items():
                    changes = ", ".join(f"{column} = replace({column}, :old, :new)" for column in columns)
                    database.execute(f"UPDATE {table} SET {changes}", {"old": old, "new": here})
