"""Turns a rewritten instruction into edits, and drops those that break a constraint."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from stackelberg_core.metrics.builtin import words
from stackelberg_core.models.embeddings import embedder
from stackelberg_core.search.sentences import Rewordings, split_sentences, words_of
from stackelberg_core.search.space import Space
from stackelberg_core.search.state import Edit, Genome

_MOST_EDITS = 4  # from one rewrite; more sentences than this are tested in blocks, which keeps lists together
_QUOTED_WORDS, _SHORTEST_QUOTE = 8, 5

_Catalogue = list[tuple[int | None, int, frozenset[str]]]  # known sentences: their edit, place and words


@dataclass(frozen=True)
class Rewrite:
    module: str
    author: str
    text: str
    shown: Genome  # the edits in the instruction that was rewritten
    rewords: bool = False
    seen_inputs: Sequence[str] = ()
    answers: Genome = ()


@dataclass
class _Draft:
    place: int
    sentences: list[str] = field(default_factory=list)
    removes: tuple[int, ...] = ()


class Differ:
    """Collects the edits of one round's rewrites. `changes` grows as they are added."""

    def __init__(self, space: Space, number: int, rewrites: Sequence[str]) -> None:
        self._space, self._round, self.changes = space, number, list(space.changes)
        modules = space.baseline.modules
        texts = [*rewrites, *(module.instruction for module in modules.values())]
        sentences = [s for text in texts for s in split_sentences(text)]
        sentences += [s for name in modules for s in space.sentences(name)]
        sentences += [s for edit in space.edits.values() for s in edit.sentences]
        self._rewordings = Rewordings(sentences, [choice for module in modules.values() for choice in module.choices])

    def add(self, rewrite: Rewrite) -> tuple[int, ...]:
        """The edits, new or known, that the rewrite makes to the instruction it was shown."""
        rules = self._space.baseline.modules[rewrite.module].constraints
        sentences = split_sentences(rewrite.text, [*rules.keep, *rules.require])
        known = {i: c for i, c in enumerate(self.changes) if isinstance(c, Edit) and c.module == rewrite.module}
        original = self._space.sentences(rewrite.module)
        catalogue: _Catalogue = [(None, place, words_of(text)) for place, text in enumerate(original)]
        catalogue += [(index, edit.place, words_of(text)) for index, edit in known.items() for text in edit.sentences]
        kept: set[int] = set()
        repeated: list[int] = []
        drafts: list[_Draft] = []
        place = 0
        for sentence in sentences:
            index, at = self._recognize(words_of(sentence), catalogue, rewrite)
            if at is None:
                drafts.append(_Draft(place, [sentence]))
            elif index is None:
                kept.add(at)
                place = at + 1
            else:
                repeated.append(index)
        already = {place for index in (*rewrite.shown, *repeated) for place in known[index].removes}
        protected = [passage.casefold() for passage in (*rules.keep, *rules.require)]
        gone = [
            at
            for at, text in enumerate(original)
            if at not in kept | already and not any(passage in text.casefold() for passage in protected)
        ]
        hides = tuple(i for i in rewrite.shown if i not in repeated and known[i].sentences) if rewrite.rewords else ()
        made = [index for index in repeated if index not in rewrite.shown]
        for draft in _grouped(drafts, gone, kept, 1 if rewrite.rewords else _MOST_EDITS):
            edit = Edit(
                module=rewrite.module,
                round=self._round,
                author=rewrite.author,
                sentences=tuple(draft.sentences),
                place=draft.place,
                removes=draft.removes,
                hides=hides if draft.sentences else (),
                answers=rewrite.answers,
            )
            twin = next(
                (i for i, k in known.items() if (k.sentences, k.removes) == (edit.sentences, edit.removes)), None
            )
            if twin is not None:
                made.append(twin)
            elif self._acceptable(edit, rewrite.seen_inputs):
                made.append(len(self.changes))
                known[len(self.changes)] = edit
                self.changes.append(edit)
        for index in set(made):
            answers = tuple(sorted({*known[index].answers, *rewrite.answers}))
            self.changes[index] = known[index].model_copy(update={"answers": answers})
        return tuple(dict.fromkeys(made))

    def _recognize(
        self, sentence: frozenset[str], catalogue: _Catalogue, rewrite: Rewrite
    ) -> tuple[int | None, int | None]:
        """The edit (None for the original) and the place of the sentence that this one repeats, if any."""
        scores = [
            float(sentence == other)
            if rewrite.rewords or not sentence
            else self._rewordings.similarity(sentence, other)
            for *_, other in catalogue
        ]
        return catalogue[int(np.argmax(scores))][:2] if any(scores) else (None, None)

    def _acceptable(self, edit: Edit, seen_inputs: Sequence[str]) -> bool:
        space, module = self._space, self._space.baseline.modules[edit.module]
        alone = Space(space.baseline, [edit.model_copy(update={"hides": ()})], space.rows, ())
        text = alone.instruction((0,), edit.module)
        if not text or not alone.allows((0,), edit.module) or quotes_any("".join(edit.sentences), seen_inputs):
            return False
        if least := module.constraints.min_similarity:
            before, after = embedder(space.baseline.embedding_model).embed([module.instruction, text])
            return bool(before @ after >= least)
        return True


def _grouped(drafts: list[_Draft], gone: list[int], kept: set[int], most: int) -> list[_Draft]:
    """At most `most` blocks of new sentences. Each removal joins the block that took its place, or stands alone."""
    if len(drafts) > most:
        # Cuts fall first where the place changes, then between paragraphs, then evenly.
        def strength(at: int) -> tuple[bool, bool, float]:
            evenness = -min(abs(at - len(drafts) * part / most) for part in range(most))
            return drafts[at].place != drafts[at - 1].place, drafts[at].sentences[0].startswith("\n\n"), evenness

        cuts = [0, *sorted(sorted(range(1, len(drafts)), key=strength, reverse=True)[: most - 1]), len(drafts)]
        drafts = [_Draft(drafts[a].place, [s for d in drafts[a:b] for s in d.sentences]) for a, b in pairwise(cuts)]
    for at in gone:
        gap = max((place + 1 for place in kept if place < at), default=0)
        taker = drafts[0] if drafts and most == 1 else next((draft for draft in drafts if draft.place == gap), None)
        if taker is None:
            drafts.append(taker := _Draft(gap))
        taker.removes += (at,)
    return drafts


def quotes_any(text: str, inputs: Sequence[str]) -> bool:
    """Whether `text` repeats a whole input of a few words, or a long run of words from a longer one."""
    written = f" {' '.join(words(text))} "
    for source in map(words, inputs):
        span = min(len(source), _QUOTED_WORDS)
        runs = (" ".join(source[start : start + span]) for start in range(len(source) - span + 1))
        if span >= _SHORTEST_QUOTE and any(f" {run} " in written for run in runs):
            return True
    return False
