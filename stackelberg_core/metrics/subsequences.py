"""Longest common subsequences of words, by Hyyrö's bit-parallel method."""

from collections import deque
from collections.abc import Iterator, Sequence


def _table_rows(first: Sequence[str], second: Sequence[str]) -> Iterator[int]:
    """For each prefix of `first`, a bit for each word of `second`: clear if that word lengthens the subsequence."""
    places: dict[str, int] = {}
    for index, word in enumerate(second):
        places[word] = places.get(word, 0) | 1 << index
    unmatched = everything = (1 << len(second)) - 1
    yield unmatched
    for word in first:
        matches = unmatched & places.get(word, 0)
        unmatched = ((unmatched + matches) | (unmatched - matches)) & everything
        yield unmatched


def common_length(first: Sequence[str], second: Sequence[str]) -> int:
    return len(second) - deque(_table_rows(first, second), maxlen=1)[0].bit_count()


def common_places(first: Sequence[str], second: Sequence[str]) -> Iterator[int]:
    """The places in `second` of one longest subsequence, last first. In a tie, the word of `second` is passed over."""
    rows, row, column = list(_table_rows(first, second)), len(first), len(second)
    while row and column:
        if first[row - 1] == second[column - 1]:
            row, column = row - 1, column - 1
            yield column
        elif rows[row] >> (column - 1) & 1:
            column -= 1
        else:
            row -= 1
