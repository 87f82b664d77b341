"""Instructions from the prompt library, offered as rewrites."""

from functools import cache
from itertools import islice

from stackelberg_core.metrics.builtin import words
from stackelberg_core.models.config import ModelConfig
from stackelberg_core.search.adversary import original_id
from stackelberg_core.search.diffing import Rewrite, quotes_any
from stackelberg_core.search.run import Run
from stackelberg_core.search.space import Space
from stackelberg_core.store.library import Entry, Library
from stackelberg_core.store.tables import load_table

_CONSIDERED = 10  # times as many as are wanted


def library_rewrites(run: Run, space: Space) -> list[Rewrite]:
    """The stored prompts nearest to each instruction, of those that owe nothing to this run's held-out rows."""
    # The embedder in the user's settings may be hosted, and its calls would escape the budget.
    library, wanted = Library(run.home, ModelConfig(id=run.spec.embedding_model)), run.spec.search.library
    library.add_winners()
    sealed = set(map(original_id, run.rows.held_out_ids))
    inputs = [row[column] for row in run.rows.held_out for column in run.spec.graph.columns]
    # An input of a word or two, such as "yes", is in many prompts that never saw it.
    short = {f" {' '.join(own)} " for own in map(words, inputs) if len(own) > 2}

    @cache
    def saw_sealed_rows(run_id: str) -> bool:
        return not sealed.isdisjoint(load_table(run.home, "rows", run_id).filter(held_out=False)["row_id"])

    def is_clean(entry: Entry) -> bool:
        family = [*library.versions([entry.id]), *library.ancestors(entry)]
        written = f" {' '.join(words(entry.text))} "
        quotes = quotes_any(entry.text, inputs) or any(text in written for text in short)
        return not quotes and not any(saw_sealed_rows(each.run_id) for each in family)

    rewrites = []
    for name in space.tunable:
        instruction = run.baseline.modules[name].instruction
        near = library.search(library.embed([f"{run.spec.name}: {name}\n{instruction}"])[0], limit=_CONSIDERED * wanted)
        clean = (entry for entry in near if entry.text != instruction and is_clean(entry))
        rewrites += [Rewrite(name, f"library {entry.id}", entry.text, ()) for entry in islice(clean, wanted)]
    return rewrites
