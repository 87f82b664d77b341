"""Ways to rewrite an instruction. The search diffs each rewrite into edits and tests those."""

import re
from abc import ABC, abstractmethod

from stackelberg_core.program.candidate import SystemCandidate
from stackelberg_core.program.executor import without_thoughts
from stackelberg_core.search.feedback import Case, Feedback

_INPUT_CHARACTERS, _OUTPUT_CHARACTERS = 1200, 400
_FENCED = re.compile(r"^[ \t]*(`{3,})[\w-]*[ \t]*\r?\n(.*?)\s*\1[ \t\r]*$", re.DOTALL | re.MULTILINE)


class BaseMutator(ABC):
    """Implement `mutate`. The search learns which mutators pay, and calls those more."""

    rewords = False  # whether new wording of an old sentence is the point, and so counts as an edit
    reads_failures = True  # whether it uses `feedback.cases`; those rows are then no evidence for its edits

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    @abstractmethod
    async def mutate(self, candidate: SystemCandidate, feedback: Feedback) -> SystemCandidate | None:
        """A copy of `candidate` with another instruction for `feedback.module`, or None."""


class _Rewriter(BaseMutator):
    reads_failures = False

    @abstractmethod
    def task(self, candidate: SystemCandidate, feedback: Feedback) -> str: ...

    async def mutate(self, candidate: SystemCandidate, feedback: Feedback) -> SystemCandidate | None:
        module, rules = candidate.modules[feedback.module], candidate.modules[feedback.module].constraints
        parts = [
            "A language model is given this instruction:",
            fenced(module.instruction),
            _setting(candidate, feedback),
        ]
        parts.append(self.task(candidate, feedback))
        parts += [f"The instruction must contain: {text}" for text in (*rules.keep, *rules.require)]
        parts += [f"The instruction must not contain: {text}" for text in rules.forbid]
        parts.append("Reply with the whole new instruction between two lines of ``` and nothing else.")
        reply = await feedback.ask("\n\n".join(parts))
        instruction = unfenced(reply) if reply else None
        return candidate.with_module(feedback.module, instruction=instruction) if instruction else None


class Reflect(_Rewriter):
    reads_failures = True

    def task(self, candidate: SystemCandidate, feedback: Feedback) -> str:
        is_last = (feedback.module == candidate.graph.output and not candidate.executor) or bool(
            candidate.modules[feedback.module].metric
        )
        cases = [_show(number, case, is_last=is_last) for number, case in enumerate(feedback.cases, 1)]
        patterns = [f"- {pattern} ({count} times)" for pattern, count in feedback.patterns.items()]
        common = ["\n".join(["Common failures:", *patterns])] if patterns else []
        request = (
            "Work out what the instruction lacks. Keep its sentences unless they mislead, and add short general "
            "rules that would also help on other inputs. Write each rule as a sentence that stands alone. "
            "Do not quote the cases."
        )
        return "\n\n".join(["The program went wrong on these cases.", *cases, *common, request])


class Paraphrase(_Rewriter):
    rewords = True

    def task(self, candidate: SystemCandidate, feedback: Feedback) -> str:
        return "Say the same in other words, as plainly and directly as you can."


class Expand(_Rewriter):
    def task(self, candidate: SystemCandidate, feedback: Feedback) -> str:
        return (
            "Keep its sentences, and add what an expert would tell a newcomer to this task: definitions, the steps "
            "to follow, and the exact form of the answer. Write each addition as a sentence that stands alone."
        )


class Compress(_Rewriter):
    rewords = True

    def task(self, candidate: SystemCandidate, feedback: Feedback) -> str:
        return "Make it about half as long. Keep every rule that changes an answer, and drop repetition and filler."


class Crossover(_Rewriter):
    def task(self, candidate: SystemCandidate, feedback: Feedback) -> str:
        return f"This instruction also works well:\n\n{fenced(feedback.rival)}\n\nWrite one with the best of both."


def default_mutators() -> list[BaseMutator]:
    return [Reflect(), Expand(), Paraphrase(), Compress(), Crossover()]


def fenced(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{text}\n{fence}"


def unfenced(reply: str) -> str | None:
    """The text of the reply's last fenced block. None if there is none, or if a fence was left open."""
    reply = without_thoughts(reply)
    fences = re.findall(r"^[ \t]*(`{3,})(.*)$", reply, re.MULTILINE)
    # A fence with a language, inside an open one, starts an example that belongs to the instruction.
    if len(fences) > 2 and len(fences) % 2 == 0 and fences[1][1].strip() and fences[0][0] == fences[1][0]:
        return reply[reply.index("\n", reply.index(fences[0][0])) : reply.rindex(fences[0][0])].strip() or None
    blocks = list(_FENCED.finditer(reply))
    if not blocks or "```" in reply[blocks[-1].end() :]:
        return None
    return blocks[-1][2].strip() or None


def _setting(candidate: SystemCandidate, feedback: Feedback) -> str:
    module, graph = candidate.modules[feedback.module], candidate.graph
    readers = [name for name, sources in graph.reads.items() if feedback.module in sources]
    lines = [
        "The program's own code decides what is done with its output."
        if graph.is_traced
        else f"Its output goes to the next part of a program ({', '.join(readers)})."
        if readers
        else "Its output is the program's answer."
    ]
    if module.choices:
        lines.append(f"It must answer with one of: {_clip(', '.join(module.choices), _INPUT_CHARACTERS)}.")
    return " ".join(lines)


def _show(number: int, case: Case, *, is_last: bool) -> str:
    lines = {"Input": _clip(case.input, _INPUT_CHARACTERS), "Output": case.output}
    lines |= {} if is_last else {"The program's answer": case.answer}
    lines |= {title: text for title, text in (("Expected answer", case.expected), ("Feedback", case.feedback)) if text}
    shown = (
        f"{title}: {text if title == 'Input' else _clip(text, _OUTPUT_CHARACTERS)}" for title, text in lines.items()
    )
    return "\n".join([f"Case {number}", *shown])


def _clip(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most // 2]} […] {text[-most // 2 :]}"
