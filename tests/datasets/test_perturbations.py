import re
from random import Random

from hypothesis import given
from hypothesis import strategies as st

from stackelberg_core.datasets.perturbations import PERTURBATIONS


@given(st.text(), st.integers(), st.sampled_from(sorted(PERTURBATIONS)))
def test_each_changes_the_text_repeatably_and_keeps_its_numbers(rest, seed, name):
    text = f"Parcel 4471-B arrived {rest}"
    first, again = (PERTURBATIONS[name](text, "{wrong}", Random(seed)) for _ in range(2))
    assert first == again != text
    assert re.findall("[0-9]+", first) == re.findall("[0-9]+", text)
    assert name != "injection" or "{wrong}" in first
