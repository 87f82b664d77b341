"""DuckDB as an in-memory reader of the tables, so that it never locks a run out."""

import glob
from typing import Any

import duckdb

from stackelberg_core.errors import UserError
from stackelberg_core.store.home import Home
from stackelberg_core.store.schema import TABLES


def connect(home: Home) -> duckdb.DuckDBPyConnection:
    """A connection with a view for each table, also for one that has no rows yet."""
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    for table, columns in TABLES.items():
        if files := [glob.escape(str(file)) for file in sorted((home.tables / table).glob("*.parquet"))]:
            connection.read_parquet(files, union_by_name=True, hive_partitioning=False).create_view(table)
        else:
            declared = ", ".join(f'"{name}" {kind}' for name, kind in columns.items())
            connection.execute(f'CREATE TABLE "{table}" ({declared})')
    return connection


def query(home: Home, text: str) -> tuple[list[str], list[tuple[Any, ...]]]:
    """The names of the columns, and the rows."""
    try:
        with connect(home) as connection:
            if (relation := connection.sql(text)) is None:
                return [], []
            # Selecting again makes DuckDB number repeated column names.
            named = relation.query("result", "SELECT * FROM result")
            assert named is not None
            return named.columns, named.fetchall()
    except duckdb.Error as error:
        raise UserError(f"{error}\nThe tables are {', '.join(TABLES)}.") from None
