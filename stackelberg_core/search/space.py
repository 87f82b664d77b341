"""Builds the program that a genome stands for."""

from collections.abc import Sequence
from functools import cache, cached_property
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from stackelberg_core.datasets.rows import SOURCE, Row
from stackelberg_core.metrics.names import RUBRIC
from stackelberg_core.program.candidate import SystemCandidate
from stackelberg_core.program.module import Demo, Module
from stackelberg_core.program.trace import Trace
from stackelberg_core.search.evidence import Observation
from stackelberg_core.search.sentences import split_sentences
from stackelberg_core.search.state import Edit, Example, Genome, Option

_DEFAULT_GROWTH = 3000  # characters
_MESSAGE_TOKENS = 5
_NEARLY_ALWAYS = 0.9


def rough_tokens(text: str) -> float:
    return len(text.encode()) / 4


def demo_tokens(demo: Demo) -> float:
    return rough_tokens(demo.input) + rough_tokens(demo.output) + 2 * _MESSAGE_TOKENS


def longest_instruction(module: Module) -> int:
    return module.constraints.max_characters or len(module.instruction) + _DEFAULT_GROWTH


class Space:
    def __init__(
        self,
        baseline: SystemCandidate,
        changes: Sequence[Edit | Option],
        rows: Sequence[Row],
        observations: Sequence[Observation],
    ) -> None:
        self.baseline, self.changes, self.rows, self.observations = baseline, changes, rows, observations
        self.edits = {index: change for index, change in enumerate(changes) if isinstance(change, Edit)}
        self.options = {index: change for index, change in enumerate(changes) if isinstance(change, Option)}
        self.tunable = [name for name in baseline.graph.players if not baseline.modules[name].constraints.frozen]
        self.program, self.demos, self.sentences = cache(self._program), cache(self._demos), cache(self._sentences)
        self.options_in = cache(self._options_in)

    def encode(self, genomes: Sequence[Genome]) -> NDArray[np.bool_]:
        """[candidates, changes]."""
        distinct = {genome: at for at, genome in enumerate(dict.fromkeys(genomes))}
        chosen = np.zeros((len(distinct), len(self.changes)), dtype=bool)
        for row, genome in zip(chosen, distinct, strict=True):
            row[list(genome)] = True
        return chosen[list(map(distinct.__getitem__, genomes))]

    def of_module(self, genome: Genome, module: str) -> Genome:
        return tuple(index for index in genome if self.changes[index].module == module)

    def edits_in(self, genome: Genome, module: str) -> Genome:
        return tuple(index for index in self.of_module(genome, module) if index in self.edits)

    def _options_in(self, genome: Genome) -> Genome:
        return tuple(index for index in genome if index in self.options)

    @cached_property
    def untried_options(self) -> set[int]:
        return self.options.keys() - {index for seen in self.observations for index in seen.genome}

    def is_tried(self, genome: Genome) -> bool:
        return self.untried_options.isdisjoint(genome)

    def with_option(self, genome: Genome, index: int) -> Genome:
        """The option takes the place of any other of its kind on its module."""
        new = self.options[index]
        rest = (i for i in genome if (self.changes[i].module, self.changes[i].kind) != (new.module, new.kind))
        return tuple(sorted([*rest, index]))

    def instruction(self, genome: Genome, module: str) -> str:
        edits = {index: self.edits[index] for index in self.edits_in(genome, module)}
        hidden = {other for edit in edits.values() for other in edit.hides}
        removed = {place for edit in edits.values() for place in edit.removes}
        pieces = [(place, 1, text) for place, text in enumerate(self.sentences(module)) if place not in removed]
        pieces += [(edit.place, 0, "".join(edit.sentences)) for index, edit in edits.items() if index not in hidden]
        if not edits:
            return self.baseline.modules[module].instruction
        texts = [text for *_, text in sorted(pieces, key=lambda piece: piece[:2]) if text]
        return "".join(text if text[0].isspace() or not text[0].isascii() else f" {text}" for text in texts).strip()

    def allows(self, genome: Genome, module: str) -> bool:
        original, text = self.baseline.modules[module], self.instruction(genome, module)
        return len(text) <= longest_instruction(original) and not original.breach(text)

    def label_column(self, module: str) -> str | None:
        """A column with a module's name labels it. The target labels a module whose output is the program's answer."""
        if module in self._answering:
            return self.baseline.target
        return module if module in self.rows[0] else None

    @cached_property
    def _answering(self) -> set[str]:
        if self.baseline.metric == RUBRIC or self.baseline.holds_dialogues:
            return set()  # the target is a requirement or a list of replies, and no answer
        if not self.baseline.executor:
            return {self.baseline.graph.output}
        traces = [seen.trace for seen in self.observations if seen.trace.answer is not None]
        gave = {name: [t.steps[name].output == t.answer for t in traces if name in t.steps] for name in self.tunable}
        return {name for name, times in gave.items() if times and fmean(times) > _NEARLY_ALWAYS}

    @cached_property
    def reach(self) -> dict[str, tuple[set[int], float]]:
        """For each module that the user's code skips on some rows: the rows that have reached it, and their share."""
        answered = [seen for seen in self.observations if seen.trace.answer is not None and self.baseline.executor]
        count, reached = len({seen.row for seen in answered}), {}
        for name in self.tunable if answered else ():
            if len(rows := {seen.row for seen in answered if name in seen.trace.steps}) < count:
                reached[name] = rows, len(rows) / count
        return reached

    def demo(self, module: str, example: Example) -> Demo:
        row = self.rows[example.row]
        trace = Trace() if example.rollout is None else self.observations[example.rollout].trace
        label = row[self.label_column(module) or self.baseline.target]
        answer = label if example.labelled else trace.steps[module].output
        return Demo(input=trace.message(module, self.baseline.modules[module], row), output=answer, source=row[SOURCE])

    def added_tokens(self, index: int) -> float:
        """What one change adds to each prompt of its module."""
        change = self.changes[index]
        if isinstance(change, Edit):
            gone = [self.sentences(change.module)[place] for place in change.removes]
            gone += [text for other in change.hides for text in self.edits[other].sentences]
            return rough_tokens("".join(change.sentences)) - rough_tokens("".join(gone))
        total = sum(map(demo_tokens, self.demos(index)))
        return total * change.nearest / len(change.examples) if change.nearest else total

    def describe(self, index: int) -> str:
        change = self.changes[index]
        if isinstance(change, Edit):
            gone = "".join(self.sentences(change.module)[place] for place in change.removes).strip()
            added = "".join(change.sentences).strip()
            return (
                f"replace {gone!r} with {added!r}"
                if gone and added
                else f"add {added!r}"
                if added
                else f"drop {gone!r}"
            )
        if change.settings:
            return ", ".join(f"{name}: {value}" for name, value in change.settings.changes.items())
        kind = "demos" if change.examples[0].labelled else "bootstrapped demos"
        kind += ", some perturbed" * change.perturbed
        count = len(change.examples)
        return f"the {change.nearest} nearest of {count} {kind}" if change.nearest else f"{count} fixed {kind}"

    def _sentences(self, module: str) -> list[str]:
        original = self.baseline.modules[module]
        return split_sentences(original.instruction, [*original.constraints.keep, *original.constraints.require])

    def _demos(self, index: int) -> tuple[Demo, ...]:
        option = self.options[index]
        return tuple(self.demo(option.module, example) for example in option.examples)

    def _program(self, genome: Genome) -> SystemCandidate:
        program = self.baseline
        for module in dict.fromkeys(self.changes[index].module for index in genome):
            program = program.with_module(module, instruction=self.instruction(genome, module))
        for index in self.options_in(genome):
            option = self.options[index]
            if option.settings:
                changes = option.settings.changes
            elif option.nearest:
                changes = {"pool": self.demos(index), "nearest": option.nearest}
            else:
                changes = {"demos": program.modules[option.module].demos + self.demos(index)}
            program = program.with_module(option.module, **changes)
        return program
