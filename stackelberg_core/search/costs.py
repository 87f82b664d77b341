"""Predicts what a rollout or a reflection will take, from the spec at first and from real calls later."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean

from stackelberg_core.datasets.rows import Row
from stackelberg_core.metrics.formats.mtbench101 import rated_turns
from stackelberg_core.metrics.names import JUDGE, JUDGED, TURN_JUDGE
from stackelberg_core.models.budget import Usage
from stackelberg_core.models.gateway import Call
from stackelberg_core.models.prices import cost_usd
from stackelberg_core.program.candidate import SystemCandidate
from stackelberg_core.program.module import Module
from stackelberg_core.program.template import fill, placeholders
from stackelberg_core.program.trace import module_of
from stackelberg_core.search.evidence import Observation
from stackelberg_core.search.space import demo_tokens, rough_tokens
from stackelberg_core.search.state import SearchState

_SAMPLE_ROWS = 200
_TEMPLATE_TOKENS = 15
_REASONS_TOKENS = 150
_WRITING_EFFORT = 4  # a written token takes about this many times as long as a read one
_FIRST_SECONDS, _FIRST_WORK = 2.0, 1000.0  # a guess at the speed, which the first calls outweigh
_FIRST_REFLECTION_SECONDS = 8.0


class Costs:
    """Time is predicted from "work": the tokens that no other rollout shares."""

    def __init__(
        self,
        baseline: SystemCandidate,
        rows: Sequence[Row],
        calls: Sequence[Call],
        state: SearchState,
        seen: Sequence[Observation] = (),
    ) -> None:
        self._baseline, self._models = baseline, baseline.language_models()
        self.rate = (state.rollout_seconds + _FIRST_SECONDS) / (state.rollout_work + _FIRST_WORK)
        self._reflection_seconds = (state.mutation_seconds + _FIRST_REFLECTION_SECONDS) / (len(state.proposals) + 1)
        self._past: dict[str, list[Call]] = defaultdict(list)
        for call in calls:
            self._past[call.module if call.purpose == "task" else f"({call.purpose})"].append(call)
        # The user's code may call a module on few rows, or many times on one.
        answered = (
            [o.trace for o in seen[-_SAMPLE_ROWS * 5 :] if o.trace.answer is not None] if baseline.executor else []
        )
        times = Counter(module_of(key) for trace in answered for key in trace.steps)
        turns = fmean(len(rated_turns(row)) for row in rows[:_SAMPLE_ROWS]) if baseline.holds_dialogues else 1.0
        self._times = {name: (times[name] + 0.1) / len(answered) if answered else turns for name in baseline.modules}
        self._judgements: float = turns if baseline.metric == TURN_JUDGE else 1
        self._judge_writes = _REASONS_TOKENS if baseline.metric == TURN_JUDGE else 10
        self._writes, self._reads = {}, {}
        for name in baseline.graph.players:
            module, past = baseline.modules[name], self._past[name]
            guess = min(module.max_tokens, 8 if module.choices else 100)
            self._writes[name] = fmean(call.output_tokens for call in past) if past else guess
            outputs = {leader: "word" * round(self._writes[leader]) for leader in baseline.graph.reads[name]}
            if baseline.executor:
                outputs = dict.fromkeys(set(placeholders(module.template)) - set(baseline.graph.columns), "word" * 20)
            messages = (fill(module.template, {**row, **outputs}) for row in rows[:_SAMPLE_ROWS])
            self._reads[name] = fmean(map(rough_tokens, messages)) + _TEMPLATE_TOKENS
            # The shortest real prompts show how far the tokenizer is from four bytes a token.
            if first := sorted(call.input_tokens for call in past)[:24]:
                self._reads[name] = max(self._reads[name], fmean(first) - _shared_tokens(module))

    def rollout(self, program: SystemCandidate) -> Usage:
        steps = (self.step(part, name) * share for share, part in program.parts for name in program.graph.players)
        return sum(steps, Usage())

    def step(self, program: SystemCandidate, name: str) -> Usage:
        """One module's call, and those of the judges of its output."""
        module = program.modules[name]
        own = self._reads[name] + _nearest_tokens(module)
        work = own + self._writes[name] * (1 if module.choices else _WRITING_EFFORT)
        usage = self._call(module.model, own + _shared_tokens(module), self._writes[name]) * self._times[name]
        of_answer = self._judgements * (program.metric in JUDGED and name == program.graph.output)
        if judged := of_answer + (module.metric in JUDGED):
            usage += self._like_past(JUDGE, sum(self._reads.values()) + 100, self._judge_writes) * judged
        return usage + Usage(seconds=self.rate * work * self._times[name])

    def setup(self, program: SystemCandidate) -> Usage:
        """What a local model computes once for all the rollouts of a candidate."""
        modules = (program.modules[name] for name in program.graph.players)
        return Usage(seconds=self.rate * sum(_shared_tokens(m) for m in modules if self._models[m.model].is_local))

    def reflection(self) -> Usage:
        instruction = max(rough_tokens(module.instruction) for module in self._baseline.modules.values())
        read = 250 + instruction + 8 * min(400, max(self._reads.values()) + 40)
        return self._like_past("reflection", read, instruction + 600) + Usage(seconds=self._reflection_seconds)

    def _like_past(self, alias: str, read: float, wrote: float) -> Usage:
        if past := self._past[f"({alias})"]:
            read, wrote = fmean(call.input_tokens for call in past), fmean(call.output_tokens for call in past)
        return self._call(alias, read, wrote)

    def _call(self, alias: str, read: float, wrote: float) -> Usage:
        return Usage(1, read + wrote, cost_usd(self._models[alias], round(read), round(wrote)) or 0.0)


def _shared_tokens(module: Module) -> float:
    return rough_tokens(module.instruction) + sum(map(demo_tokens, module.demos))


def _nearest_tokens(module: Module) -> float:
    return module.nearest * fmean(map(demo_tokens, module.pool[:_SAMPLE_ROWS])) if module.pool else 0.0
