"""Removal of rows that are not records: empty rows, repeated headers and rows of totals."""

import math
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tanbench.readers.columns import Columns, normalise
from tanbench.readers.conversion import get_string_buffers

_TOTALS_KEYWORD = r"(?i)^\s*((grand|sub)[ -]?)?(totals?|sum|summe|gesamt|average|mean)\s*:?\s*$"


def find_non_records(
    arrays: Mapping[str, pa.Array], first_column: pa.Array | None, columns: Columns
) -> dict[str, pa.Array]:
    """Return disjoint masks of the rows of `arrays` that are not records, by reason.

    `first_column` is the file's first column, and `columns` are the specifications of `arrays`.
    """
    masks = {}
    arrays = {key: array for key, array in arrays.items() if columns[key].type not in ("identifier", "extra")}
    if not _contains_only_numbers(next(iter(arrays.values()))):
        # If every column has a default for blanks, a blank row is data.
        if any(math.isnan(columns[key].blank) for key in arrays):
            masks["empty row"] = _match_all_columns(arrays, _is_empty)
        masks["repeated header"] = _match_all_columns(arrays, partial(_is_column_name, columns))
    if (totals := _find_totals(first_column)) is not None:
        for mask in masks.values():
            totals = totals if mask is None else pc.and_not(totals, mask)
        masks["row of totals"] = totals
    return {reason: mask for reason, mask in masks.items() if mask is not None and mask.true_count}


def _contains_only_numbers(column: pa.Array) -> bool:
    """Return whether `column` is text without letters or blank values, and so has no header or empty row."""
    if not pa.types.is_string(column.type):
        return False
    text, offsets = get_string_buffers(column)
    if not len(text) or text.max() >= ord("A") or np.diff(offsets).min() == 0:
        return False
    return bool(text.min() > ord(" ") or text.take(offsets[1:] - 1).min() > ord(" "))


def _starts_with_digits(column: pa.Array) -> bool:
    """Return whether every nonempty value of `column` starts with a digit. False if that is not certain."""
    if column.type == pa.large_string():
        return False
    text, offsets = get_string_buffers(column)
    initials = text.take(offsets[:-1], mode="clip") if len(text) else text
    return bool(((initials >= ord("0")) & (initials <= ord("9"))).all())


def _find_totals(column: pa.Array | None) -> pa.Array | None:
    if column is None or column.type not in (pa.string(), pa.large_string(), pa.binary()):
        return None
    if _starts_with_digits(column):
        return None
    # The comparisons exclude numbers, addresses and long identifiers, and are much faster than the pattern.
    is_number = pc.and_(pc.greater_equal(column, "0"), pc.less(column, ":"))
    is_candidate = pc.and_not(pc.less(pc.binary_length(column), 16), is_number)
    if not pc.any(is_candidate).as_py():
        return None
    candidates = pc.unique(column.filter(is_candidate))
    keywords = candidates.filter(pc.match_substring_regex(candidates, _TOTALS_KEYWORD))
    mask = pc.is_in(column, keywords)
    # A keyword in many rows is the value of a categorical column.
    return mask if mask.true_count <= max(3, len(column) // 20) else None


def _match_all_columns(
    arrays: Mapping[str, pa.Array], predicate: Callable[[str, pa.Array], pa.Array]
) -> pa.Array | None:
    """Return the mask of rows whose every value satisfies `predicate`, or None if there are none."""
    mask = None
    for key, array in arrays.items():
        mask = predicate(key, array) if mask is None else pc.and_(mask, predicate(key, array))
        if not mask.true_count:
            return None
    return mask


def _is_empty(_key: str, array: pa.Array) -> pa.Array:
    if not pa.types.is_string(array.type):
        return array.is_null(nan_is_null=True)
    return pc.or_(pc.equal(pc.binary_length(array), 0), pc.ascii_is_space(array))


def _is_column_name(columns: Columns, key: str, array: pa.Array) -> pa.Array:
    if not pa.types.is_string(array.type):
        return pa.repeat(value=False, size=len(array))
    names = set(map(normalise, columns[key].names))
    # Only values with a letter can be names, so numbers are not normalized.
    has_letter = pc.or_(pc.ascii_is_lower(pc.ascii_lower(array)), pc.invert(pc.string_is_ascii(array)))
    matches = [text for text in pc.unique(array.filter(has_letter)).to_pylist() if normalise(text) in names]
    return pc.is_in(array, pa.array(matches, pa.string()))
