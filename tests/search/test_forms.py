from itertools import product

from stackelberg_core import SystemCandidate
from stackelberg_core.program.trace import Step, Trace
from stackelberg_core.search.evidence import Observation
from stackelberg_core.search.forms import reshaping_edits
from stackelberg_core.search.space import Space
from stackelberg_core.search.state import Edit

PROGRAM = SystemCandidate(modules={"note": {}, "reply": {"template": "{note}"}})
EDITS = [Edit(module="note", round=1, author="test", sentences=(f"Rule {n}.",), place=0) for n in range(3)]


def reshaping(write, rows=6):
    genomes = [(), (0,), (1,), (2,), (0, 1), (0, 2), (1, 2), (0, 1, 2)]
    seen = [
        Observation(row, genome, Trace({"note": Step(write(row, genome))}), 1, 1, "")
        for row, genome in product(range(rows), genomes)
    ]
    return reshaping_edits(Space(PROGRAM, EDITS, [], seen))


def test_an_edit_that_brings_a_format_is_found_by_its_marks():
    found = reshaping(lambda row, genome: f"[fact{row}]" if 1 in genome else f"Note: fact{row}")
    assert found == {1: {"[", "]", "note", ":"}}


def test_an_edit_that_changes_a_few_rows_is_not():
    assert not reshaping(lambda row, genome: "urgent" if 0 in genome and row < 2 else f"fact{row}")
