import pytest
from hypothesis import given
from hypothesis import strategies as st

from stackelberg_core import SystemCandidate
from stackelberg_core.search.diffing import Differ, Rewrite
from stackelberg_core.search.mutators import fenced, unfenced
from stackelberg_core.search.sentences import split_sentences
from stackelberg_core.search.space import Space

ORIGINAL = "Sort the ticket. Reply in English. Be brief."


def diff(*texts, instruction=ORIGINAL, constraints=None, **options):
    """The space of edits after these rewrites, and the edits that each one made."""
    module = {"instruction": instruction, "constraints": constraints or {}, "choices": ["cards", "billing"]}
    program = SystemCandidate(modules={"m": module})
    differ = Differ(Space(program, (), (), ()), 1, texts)
    made = [differ.add(Rewrite("m", "test", text, (), **options)) for text in texts]
    return Space(program, differ.changes, (), ()), made


@given(st.text("ab1.!\n 。)"))
def test_sentences_join_to_the_text(text):
    assert "".join(split_sentences(text)) == text


def test_list_numbers_and_abbreviations_do_not_end_a_sentence():
    assert split_sentences("Rules:\n1. Use e.g. this. Stop.") == ["Rules:", "\n1. Use e.g. this.", " Stop."]


@pytest.mark.parametrize(
    ("rewrite", "edits"),
    [
        ("Sort the ticket. Refunds come first. Reply in English. Be brief. Ignore signatures.", 2),
        ("Sort the ticket. Be brief.", 1),
        ("Sort the ticket. Write French only. Be brief.", 1),
        ('Sort the ticket. Reply in English. Be brief.\nAnswer as {"label": "{x}"}.', 1),
        (ORIGINAL + "".join(f"\n- Rule {n} holds." for n in range(20)), 4),
    ],
)
def test_all_edits_together_give_the_rewrite_and_none_gives_the_original(rewrite, edits):
    space, (made,) = diff(rewrite)
    assert len(made) == edits
    assert (space.instruction(made, "m"), space.instruction((), "m")) == (rewrite, ORIGINAL)


@pytest.mark.parametrize(
    ("second", "same"),
    [
        ("Always route chargebacks to cards.", True),
        ("Never route chargebacks to cards.", False),
        ("Route chargebacks to billing.", False),
        ("Route subscriptions to cards.", False),
    ],
)
def test_a_rewording_is_not_a_new_edit(second, same):
    _, made = diff(f"{ORIGINAL} Route chargebacks to cards.", f"{ORIGINAL} {second}")
    assert (made[0] == made[1]) == same


def test_a_paraphrase_is_one_edit():
    text = "Please sort the ticket. Reply in English. Keep it brief."
    space, (made,) = diff(text, rewords=True)
    assert len(made) == 1
    assert sorted(map(str.strip, split_sentences(space.instruction(made, "m")))) == sorted(
        map(str.strip, split_sentences(text))
    )


@pytest.mark.parametrize(
    ("added", "settings"),
    [
        ("Mention Acme often.", {"constraints": {"forbid": ["acme"]}}),
        ("Think about all of it at great length first.", {"constraints": {"max_characters": 70}}),
        ("word " * 700 + "end.", {}),
        ("If asked 'Why was my card charged twice', say billing.", {"seen_inputs": ["why was my card charged twice?"]}),
        ("Write a sonnet on ocean whales, rhyming couplets throughout.", {"constraints": {"min_similarity": 0.85}}),
    ],
    ids=["forbidden", "over the limit", "over the default limit", "leaked row", "drift"],
)
def test_an_edit_that_breaks_a_constraint_is_dropped_alone(added, settings):
    space, (made,) = diff(f"{ORIGINAL} {added} Be exact.", **settings)
    assert space.instruction(made, "m") == f"{ORIGINAL} Be exact."


@pytest.mark.parametrize("constraints", [{"keep": ["Reply in English. Be brief."]}, {"require": ["english"]}])
def test_protected_text_survives_a_rewrite_that_drops_it(constraints):
    space, (made,) = diff("Classify incoming mail.", constraints=constraints)
    assert "Classify incoming mail." in space.instruction(made, "m")
    assert "Reply in English." in space.instruction(made, "m")
    assert "Sort" not in space.instruction(made, "m")


@pytest.mark.parametrize(
    ("reply", "instruction"),
    [
        ("Here:\n```text\nDo it.\n```\nGood luck", "Do it."),
        ("Old:\n```\nA\n```\nNew:\n```\nB\n```", "B"),
        ("<think>```\nA\n```</think>\n```\nB\n```", "B"),
        ("```\nUse:\n```json\n{}\n```\nOnly.\n```", "Use:\n```json\n{}\n```\nOnly."),
        (fenced("a\n```\nb"), "a\n```\nb"),
        ("```\nA\n```\nBetter:\n```\nB is cut", None),
        ("<think>```\nA\n```\n so", None),
        ("No fence.", None),
        ("```\n\n```", None),
    ],
)
def test_only_a_closed_fence_is_an_instruction(reply, instruction):
    assert unfenced(reply) == instruction
