"""The SQLite store that MLflow keeps in a home."""

import sqlite3
from contextlib import closing
from pathlib import Path

import mlflow
from alembic.util import CommandError
from mlflow import db

from stackelberg_core.errors import UserError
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
    file, backup = folder / "mlflow.db", folder / f"mlflow.db.before-{mlflow.__version__}"
    if not backup.exists():  # its migrations are not transactional, and a second try must not spoil the copy
        write_atomically(backup, file.read_bytes())
    try:
        db.upgrade.main([f"sqlite:///{file}"], standalone_mode=False)
    except CommandError as error:
        raise UserError(f"A later MLflow than {mlflow.__version__} has used {file}. Upgrade MLflow. {error}") from None


def _follow_move(folder: Path) -> None:
    """MLflow records whole paths and has no call to change them, so a home that was moved would lose its models."""
    here, query = (folder / "artifacts").as_uri(), "SELECT DISTINCT artifact_location FROM experiments"
    with closing(sqlite3.connect(folder / "mlflow.db")) as database, database:
        for (old,) in database.execute(query).fetchall():
            if old != here and old.startswith("file:") and old.endswith("/mlflow/artifacts"):
                for table, columns in _PLACES.items():
                    changes = ", ".join(f"{column} = replace({column}, :old, :new)" for column in columns)
                    database.execute(f"UPDATE {table} SET {changes}", {"old": old, "new": here})
