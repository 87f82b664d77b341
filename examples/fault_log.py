"""Invented rows for the examples, made from the help desk's messages. Only the manual says what a code means."""

import csv
from pathlib import Path

with (Path(__file__).parents[1] / "data/helpdesk.csv").open(encoding="utf-8") as file:
    _FAULTS = {f"F{100 + number}": row for number, row in enumerate(csv.DictReader(file))}

MANUAL = {code: row["message"] for code, row in _FAULTS.items()}
ROWS = [{"message": f"The panel shows {code}.", "answer": row["team"]} for code, row in _FAULTS.items()]
