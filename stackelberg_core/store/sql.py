"""DuckDB as an in-memory reader of the tables, so that it never locks a run out."""

import glob
import re
from collections.abc import Container
from typing import Any

import duckdb

from stackelberg_core.errors import UserError
from stackelberg_core.store.home import Home, files_in
from stackelberg_core.store.schema import TABLES


def connect(home: Home, tables: Container[str]) -> duckdb.DuckDBPyConnection:
    """A connection with a view for each of `tables`. The others, and any that has no rows yet, are empty."""
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    if home.root.protocol:
        connection.register_filesystem(home.root.fs)
    for table, columns in TABLES.items():
        parts = files_in(home.tables / table, ".parquet") if table in tables else []
        if files := [glob.escape(str(file)) for file in parts]:
            connection.read_parquet(files, union_by_name=True, hive_partitioning=False).create_view(table)
        else:
            declared = ", ".join(f'"{name}" {kind}' for name, kind in columns.items())
            connection.execute(f'CREATE TABLE "{table}" ({declared})')
    return connection


def query(home: Home, text: str, most: int | None = None) -> tuple[list[str], list[tuple[Any, ...]]]:
    """The names of the columns, and the rows, or the first `most` of them."""
    try:
        # Opening a view reads every part's footer, so only those that the query names are opened.
        with connect(home, re.findall(r"\w+", text.lower())) as connection:
            if (relation := connection.sql(text)) is None:
                return [], []
            # Selecting again makes DuckDB number repeated column names.
            named = relation.query("result", "SELECT * FROM result")
            assert named is not None
            return named.columns, (named if most is None else named.limit(most)).fetchall()
    except duckdb.Error as error:
        raise UserError(f"{error}\nThe tables are {', '.join(TABLES)}.") from None
