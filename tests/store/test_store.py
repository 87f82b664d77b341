import os

import alembic.command
import polars as pl
import pytest
from mlflow.store.db.utils import _get_alembic_config, _get_latest_schema_revision, _get_schema_version
from mlflow.store.tracking.dbmodels.initial_models import Base as InitialBase
from sqlalchemy import create_engine

from stackelberg_core import SystemCandidate, UserError, load_program
from stackelberg_core.program.files import program_files
from stackelberg_core.store.home import Home, write_atomically
from stackelberg_core.store.ledger import record_look
from stackelberg_core.store.registry import Entry, Registry
from stackelberg_core.store.schema import FORMAT, TABLES
from stackelberg_core.store.sql import query
from stackelberg_core.store.tables import RunTables


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    write_atomically(tmp_path / "out/file", b"old")
    monkeypatch.setattr(os, "fsync", lambda _: os.close(-1))
    with pytest.raises(OSError, match="Bad file"):
        write_atomically(tmp_path / "out/file", b"new")
    assert [(file.name, file.read_bytes()) for file in (tmp_path / "out").iterdir()] == [("file", b"old")]


def test_views_have_the_same_columns_empty_or_not_in_any_folder(tmp_path):
    home = Home.at(tmp_path / "it's [a] x=1 *")
    for table, columns in TABLES.items():
        empty = query(home, f"DESCRIBE {table}")[1]
        RunTables(home, "run").write(table, "part", [{}])
        assert query(home, f"DESCRIBE {table}")[1] == empty
        assert [row[0] for row in empty] == list(columns)
        stamp = pl.read_parquet_metadata(RunTables(home, "run").path(table, "part").read_bytes())
        assert stamp["stackelberg_format"] == str(FORMAT)


def test_bad_query_lists_the_tables():
    with pytest.raises(UserError, match="The tables are runs"):
        query(Home.at(), "SELECT * FROM nowhere")


def test_ledger_counts_comparisons_that_share_rows():
    (home := Home.at()).create()
    looks = [("r1", "a", "xy"), ("r2", "a", "xy"), ("r3", "b", "yz"), ("r4", "c", "w"), ("r5", "d", "wy")]
    assert [record_look(home, run, comparison, list(rows)) for run, comparison, rows in looks] == [1, 1, 2, 1, 3]


def test_a_registry_from_an_older_mlflow_is_migrated(home):
    (home / "mlflow").mkdir(parents=True)
    InitialBase.metadata.create_all(create_engine(uri := Registry(Home.at()).uri))
    alembic.command.upgrade(config := _get_alembic_config(uri), "head")
    alembic.command.downgrade(config, "-1")
    Registry(Home.at()).log("p", "run", [("score", 1.0, 0)])
    assert _get_schema_version(create_engine(uri)) == _get_latest_schema_revision()
    assert len(list(home.glob("mlflow/mlflow.db.before-*"))) == 1


def test_only_a_better_improved_run_moves_the_champion(tmp_path):
    registry = Registry(Home.at())

    def register(run_id, verdict, score, held_out="rows"):
        files = program_files(SystemCandidate(modules={"m": {"instruction": run_id}}))
        return registry.register(Entry(run_id, "p", files, {}, [], {}, verdict, score, held_out))

    assert register("a", "inconclusive", 0.9) == (1, False)
    with pytest.raises(UserError, match="Only an improved verdict"):
        load_program("models:/p@champion")
    assert register("b", "improved", 0.8) == (2, True)
    assert register("c", "improved", 0.7) == (3, False)
    assert register("d", "improved", 0.6, held_out="newer rows") == (4, True)
    assert register("b", "improved", 0.8) == (2, False)
    assert [load_program(uri).modules["m"].instruction for uri in ("models:/p@champion", "models:/p/1")] == ["d", "a"]
