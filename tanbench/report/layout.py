"""Fits text and table columns to a width, in the unit of a terminal or of a printed page."""

import re
from collections.abc import Callable, Iterator, Sequence

type Measure = Callable[[str], float]
#: Split text into words, a word at its separators, and a fragment into characters.
_TOKEN_PATTERNS = (re.compile(r" *[^ ]+"), re.compile(r"[^-/_+]*[-/_+]|[^-/_+]+"), re.compile(r"(?s)."))


def wrap_text(text: str, width: float, measure: Measure) -> list[str]:
    """Split `text` into lines whose `measure` is at most `width`. Only a word that is too wide is split."""
    if measure(text) <= width:
        return [text]

    def iterate_tokens(fragment: str, depth: int) -> Iterator[str]:
        if depth == len(_TOKEN_PATTERNS) or measure(fragment.lstrip(" ")) <= width:
            yield fragment
        else:
            for token in _TOKEN_PATTERNS[depth].findall(fragment):
                yield from iterate_tokens(token, depth + 1)

    lines = [""]
    for token in iterate_tokens(text, 0):
        if lines[-1] and measure(lines[-1] + token) > width:
            lines.append("")
        lines[-1] += token if lines[-1] else token.lstrip(" ")
    return lines


def measure_longest_fragment(text: str, measure: Measure) -> float:
    """Return the least width, by `measure`, at which `text` wraps only at spaces and separators."""
    fragments = (fragment for word in text.split(" ") for fragment in _TOKEN_PATTERNS[1].findall(word))
    return max(map(measure, fragments), default=0)


def partition_by_size(sizes: Sequence[float], capacity: float) -> list[range]:
    """Split the indices of `sizes` into the fewest consecutive ranges whose sums are at most `capacity`.

    An item larger than `capacity` gets a range of its own. Empty `sizes` give one empty range.
    """
    starts, total = [0], 0.0
    for index, size in enumerate(sizes):
        if index > starts[-1] and total + size > capacity:
            starts.append(index)
            total = 0
        total += size
    return list(map(range, starts, [*starts[1:], len(sizes)], strict=True))


def partition_evenly(sizes: Sequence[float], capacity: float) -> list[range]:
    """Return as many ranges as `partition_by_size` gives for `sizes` and `capacity`, with similar sums."""
    ranges, low, high = partition_by_size(sizes, capacity), 0.0, capacity
    while len(ranges) > 1 and high - low > 1:
        middle = (low + high) / 2
        if len(candidate := partition_by_size(sizes, middle)) == len(ranges):
            ranges, high = candidate, middle
        else:
            low = middle
    return ranges
