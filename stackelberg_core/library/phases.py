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


def _structure(brief: Brief, similar: Sequence[str]) -> str:
    parts = [f"An instruction for a similar job:\n{fenced(text[:_LONGEST_EXAMPLE])}" for text in similar]
    parts += [f"Background:\n{brief.context}"] if brief.context else []
    parts += [f"The assistant's persona: {brief.persona}"] if brief.persona else []
    request = "Outline a short instruction for this job: the assistant's role, task and rules, and how to reply."
    return "\n\n".join([*parts, f"The job: {brief.idea}", request])


_REWRITES = {
    "wording": "Rewrite this as plain, natural sentences that tell the assistant what to do. Keep every rule.",
    "tighten": "Make this instruction shorter and more exact. Drop repetition and filler, and keep every rule.",
}


async def write_draft(gateway: Gateway, brief: Brief, similar: Sequence[str], number: int) -> str | None:
    """The last phase's text that came whole. A cut one is notes for the next phase, and never a draft."""
    whole, latest = None, ""
    for phase in PHASES:
        prompt = (
            f"The job: {brief.idea}\n\n{fenced(latest)}\n\n{_REWRITES[phase]}" if latest else _structure(brief, similar)
        )
        messages, seed = (Message("system", _SYSTEM), Message("user", prompt)), seed_of(brief.seed, number, phase)
        with suppress(CallError):
            reply = await gateway.complete(
                phase, Request(messages, brief.max_tokens, (), brief.temperature, (), seed), phase
            )
            latest = (text := unfenced(reply.text) or without_thoughts(reply.text)) or latest
            whole = whole if reply.truncated or not text else text
    return whole
