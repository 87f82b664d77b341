import numpy as np
import pytest
from scipy.stats import binomtest

from stackelberg_core.payoff.interval import level_for_look, paired_interval, smallest_gain


def interval(differences, **options):
    return paired_interval(list(differences), [str(n) for n in range(len(differences))], 1.0, **options)


@pytest.mark.parametrize(("fixed", "broken"), [(5, 0), (6, 0), (7, 1), (8, 1), (14, 6), (18, 6), (0, 0)])
def test_agrees_with_mcnemars_exact_test(fixed, broken):
    significant = fixed > 0 and binomtest(fixed, fixed + broken, alternative="greater").pvalue < 0.025
    assert (interval([1] * fixed + [-1] * broken + [0] * 20)[0] > 0) == significant


@pytest.mark.parametrize(("values", "chances"), [([1, 0, -1], [0.06, 0.93, 0.01]), ([0.1, -0.9], [0.9, 0.1])])
def test_covers_the_truth_on_few_rows(values, chances):
    rng, truth = np.random.default_rng(0), np.dot(values, chances)
    bounds = [interval(rng.choice(values, 20, p=chances)) for _ in range(150)]
    assert np.mean([low <= truth <= high for low, high in bounds]) >= 0.95


def test_rows_of_one_group_count_once():
    assert interval([1] * 30)[0] > 0 > paired_interval([1] * 30, list("abc") * 10, 1.0)[0]


def test_all_looks_together_promote_luck_less_than_once_in_twenty():
    assert level_for_look(1) == 0.05
    assert sum(level_for_look(look) / 2 for look in range(1, 10_000)) < 0.05


def test_smallest_gain_is_found_about_four_times_in_five():
    rng, gain = np.random.default_rng(0), smallest_gain(100)
    found = [interval(rng.choice([1, -1, 0], 100, p=[gain + 0.05, 0.05, 0.9 - gain]))[0] > 0 for _ in range(150)]
    assert 0.7 < np.mean(found) < 0.92
