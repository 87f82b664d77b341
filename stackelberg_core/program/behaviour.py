"""Tells whether two programs would answer alike."""

from stackelberg_core.functions import source_of
from stackelberg_core.program.candidate import SystemCandidate
from stackelberg_core.program.module import FOR_THE_SEARCH


def behaviour(program: SystemCandidate) -> list[object]:
    """All that shapes the answers, as JSON values. Equal for programs that differ only in how they name things."""
    models, unseen = program.language_models(), FOR_THE_SEARCH | {"model"}
    parts = [
        (share, {n: (m.model_dump(mode="json", exclude=unseen), models[m.model].fingerprint()) for n, m in own.items()})
        for share, own in ((share, part.modules) for share, part in program.parts)
    ]
    return [
        parts,
        program.mixture and program.mixture.seed,
        [f.model_dump() for f in program.filters],
        source_of(program.executor),
    ]
