"""Writes one draft in three phases: its structure, natural wording, and tightening."""

from collections.abc import Sequence
from contextlib import suppress

from stackelberg_core.errors import CallError
from stackelberg_core.hashing import seed_of
from stackelberg_core.library.briefs import Brief
from stackelberg_core.models.gateway import Gateway
from stackelberg_core.models.protocol import Message, Request
from stackelberg_core.program.executor import without_thoughts
from stackelberg_core.search.mutators import fenced, unfenced

PHASES = "structure", "wording", "tighten"
_SYSTEM = "You write instructions for an AI assistant. Reply with the instruction alone, addressed to the assistant."
_LONGEST_EXAMPLE = 1500


_REQUESTS = {
    "structure": "Outline the assistant's role, task, rules and reply.",
    "wording": "Rewrite this as plain, natural sentences to the assistant. Keep every rule.",
    "tighten": "Make this shorter and more exact. Drop repetition and filler, and keep every rule.",
}
# A job, and what each phase makes of it. Without these, a small model talks about the instruction and writes none.
_WORKED = {
    "turn meeting notes into action items": {
        "structure": "Role: a project assistant.\nTask: find the action items in meeting notes.\n"
        "Rules: name the owner and the date; invent nothing.\nReply: a bulleted list.",
        "wording": "You are a project assistant. You will be given meeting notes, and you should find the action "
        "items in them. For each one, name its owner and its date. Please do not invent anything. Give your reply as "
        "a bulleted list.",
        "tighten": "You are a project assistant. List the action items in the meeting notes as bullets, each with its "
        "owner and date. Invent nothing.",
    },
    "tell whether a product review is positive or negative": {
        "structure": "Role: a review analyst.\nTask: judge the feeling of a product review.\n"
        "Rules: weigh the final opinion most; watch for sarcasm.\nReply: one word, positive or negative.",
        "wording": "You are a review analyst. Read the product review and judge how its writer feels. Their final "
        "opinion should weigh the most, and you should watch out for sarcasm. Reply with one word, either positive or "
        "negative.",
        "tighten": "You are a review analyst. Judge the product review by its final opinion, and watch for sarcasm. "
        "Reply with one word: positive or negative.",
    },
}


def _prompt(phase: str, idea: str, *given: str) -> str:
    return "\n\n".join([*given, f"The job: {idea}", _REQUESTS[phase]])


def _messages(phase: str, brief: Brief, similar: Sequence[str], latest: str) -> tuple[Message, ...]:
    messages = [Message("system", _SYSTEM)]
    for idea, texts in _WORKED.items():
        before = [texts[earlier] for earlier in PHASES[: PHASES.index(phase)][-1:]]
        messages += Message("user", _prompt(phase, idea, *before)), Message("assistant", texts[phase])
    given = [f"An instruction for a similar job:\n{fenced(text[:_LONGEST_EXAMPLE])}" for text in similar]
    given += [f"Background:\n{brief.context}"] if brief.context else []
    given += [f"The assistant's persona: {brief.persona}"] if brief.persona else []
    return *messages, Message("user", _prompt(phase, brief.idea, *([latest] if latest else given)))


async def write_draft(gateway: Gateway, brief: Brief, similar: Sequence[str], number: int) -> str | None:
    """The last phase's text that came whole. A cut one is notes for the next phase, and never a draft."""
    whole, latest = None, ""
    for phase in PHASES:
        messages, seed = _messages(phase, brief, similar, latest), seed_of(brief.seed, number, phase)
        with suppress(CallError):
            reply = await gateway.complete(
                phase, Request(messages, brief.max_tokens, (), brief.temperature, (), seed), phase
            )
            latest = (text := unfenced(reply.text) or without_thoughts(reply.text)) or latest
            whole = whole if reply.truncated or not text else text
    return whole
