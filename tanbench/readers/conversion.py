"""Conversion of columns to numbers, times and text. Ambiguous values raise `DataError`."""

import re
import unicodedata
import warnings
from collections.abc import Mapping
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tanbench.api import DataError, Floats, Words

_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_HEX = r"^0[xX][0-9a-fA-F]{1,13}$"
#: A comma, or at least two points as thousands separators.
_LOCALIZED_NUMBER = r",|^[+-]?[1-9]\d{0,2}(\.\d{3}){2,}$"
_OTHER_MARK = {".": ",", ",": "."}


def _build_grouped_pattern(mark: str) -> str:
    """Return the pattern of a number whose thousands separator is `mark`."""
    return rf"^[+-]?[1-9]\d{{0,2}}({re.escape(mark)}\d{{3}})+({re.escape(_OTHER_MARK[mark])}\d*)?$"


def _build_ambiguous_pattern(mark: str) -> str:
    """Return the pattern of a number in which `mark` could separate decimals or thousands."""
    return rf"^[+-]?[1-9]\d{{0,2}}{re.escape(mark)}\d{{3}}$"


def _any_true(mask: pa.Array) -> bool:
    return bool(pc.any(mask).as_py())


def _fill_null(column: pa.Array, value: float | str) -> pa.Array:
    return pc.fill_null(column, value) if column.null_count else column


class NumberParser:
    """Parser for the numbers of one file. It retains the decimal mark inferred from earlier chunks."""

    def __init__(self, file: str, decimal: str | None, delimiter: str) -> None:
        self._file, self._decimal, self._has_semicolons = file, decimal, delimiter == ";"
        #: True once a point has been parsed as the decimal mark.
        self._assumed_decimal_point = False

    def parse(self, columns: Mapping[str, pa.Array], blanks: Mapping[str, float]) -> dict[str, Floats]:
        """Return `columns` as floats. `blanks` maps each key to the value of a blank cell.

        Columns are parsed together, because 0,5 in one column disambiguates 1,234 in another.
        """
        parsed, localized_columns = {}, {}
        is_plain = self._decimal == "." or (self._decimal is None and not self._has_semicolons)
        for key, column in columns.items():
            if not pa.types.is_string(column.type):
                parsed[key] = _fill_null(pc.cast(column, pa.float64(), safe=False), blanks[key])
            elif is_plain and (values := _parse_plain_numbers(column, blanks[key])) is not None:
                parsed[key] = values
            else:
                localized_columns[key] = _encode_distinct_numbers(column)
        plain_columns = {key: columns[key] for key in parsed if pa.types.is_string(columns[key].type)}
        if localized_columns:
            decimal = self._infer_decimal_mark(localized_columns, plain_columns)
            if decimal == ",":
                localized_columns |= {
                    key: pc.dictionary_encode(column) for key, column in plain_columns.items()
                }
            for key, column in localized_columns.items():
                parsed[key] = _parse_localized_numbers(column.dictionary, decimal, blanks[key]).take(
                    column.indices
                )
        numbers = {key: values.to_numpy(zero_copy_only=False) for key, values in parsed.items()}
        if not (self._decimal or self._assumed_decimal_point):
            self._assumed_decimal_point = any(
                (np.floor(numbers[key]) < numbers[key]).any() for key in (*plain_columns, *localized_columns)
            )
        return numbers

    def _infer_decimal_mark(
        self, localized_columns: Mapping[str, pa.Array], plain_columns: Mapping[str, pa.Array]
    ) -> str:
        if self._decimal:
            return self._decimal
        texts = pa.concat_arrays([column.dictionary for column in localized_columns.values()])
        if not self._has_semicolons and not _any_true(pc.match_substring_regex(texts, _LOCALIZED_NUMBER)):
            return "."
        texts = pa.concat_arrays([texts, *plain_columns.values()])
        observed_marks, ambiguous = {"."} if self._assumed_decimal_point else set(), []
        for mark in ".,":
            is_ambiguous = pc.match_substring_regex(texts, _build_ambiguous_pattern(mark))
            ambiguous += texts.filter(is_ambiguous)[:1].to_pylist()
            unambiguous = texts.filter(pc.invert(is_ambiguous))
            if _any_true(
                pc.match_substring_regex(unambiguous, rf"^[+-]?\d*{re.escape(mark)}\d+([eE][+-]?\d+)?$")
            ):
                observed_marks.add(mark)
            if _any_true(pc.match_substring_regex(unambiguous, _build_grouped_pattern(mark))):
                observed_marks.add(_OTHER_MARK[mark])
        if len(observed_marks) == 1:
            self._decimal = observed_marks.pop()
        elif observed_marks or ambiguous:
            cause = (
                "it has both decimal points and commas"
                if observed_marks
                else f"{ambiguous[0]!r} could be thousands"
            )
            raise DataError(f'{self._file}: {cause}. Set the dataset\'s decimal = "." or decimal = ",".')
        return self._decimal or "."


def get_string_buffers(column: pa.Array) -> tuple[NDArray[np.uint8], NDArray[np.int32]]:
    """Return the concatenated bytes of a string or binary `column`, and the offsets of its values in them."""
    _, offset_buffer, data = column.buffers()
    if not (len(column) and data):
        return np.empty(0, np.uint8), np.zeros(len(column) + 1, np.int32)
    offsets = np.frombuffer(offset_buffer, np.int32, len(column) + 1, 4 * column.offset)
    text = np.frombuffer(data, np.uint8)[offsets[0] : offsets[-1]]
    return text, offsets - offsets[0] if offsets[0] else offsets


def _is_all_digits(column: pa.Array) -> bool:
    """Return whether every value of `column` is 1 to 15 digits, and so parses exactly as an integer."""
    text, offsets = get_string_buffers(column)
    if not len(text) or text.min() < ord("0") or text.max() > ord("9"):
        return False
    lengths = np.diff(offsets)
    return bool(lengths.min() >= 1 and lengths.max() <= 15)


def _parse_plain_numbers(column: pa.Array, blank: float) -> pa.Array | None:
    """Fast path. Return None unless `column` has only plain numbers and blanks."""
    if _any_true(pc.starts_with(column[:25], " ")):
        column = pc.ascii_trim(column, " ")
    if _is_all_digits(column):
        return pc.cast(pc.cast(column, pa.uint64()), pa.float64(), safe=False)
    short = pc.less(pc.binary_length(column), 2)
    if _any_true(short):
        unset = pc.or_(pc.equal(column, ""), pc.equal(column, "-"))
        column = pc.if_else(unset, None, column) if _any_true(unset) else column
    try:
        return _fill_null(pc.cast(column, pa.float64()), blank)
    except pa.ArrowInvalid:
        return None


def _encode_distinct_numbers(column: pa.Array) -> pa.Array:
    """Return `column` dictionary-encoded, without spaces around or within its numbers."""
    encoded = pc.dictionary_encode(column)
    texts = pc.replace_substring(pc.utf8_trim_whitespace(encoded.dictionary), "\N{MINUS SIGN}", "-")
    spaced = pc.match_substring_regex(texts, r"^[+-]?\d{1,3}([ '\x{2019}\x{a0}\x{202f}]\d{3})+([.,]\d*)?$")
    texts = pc.if_else(spaced, pc.replace_substring_regex(texts, r"[^\d.,+-]", ""), texts)
    if _any_true(pc.match_substring(texts, " ")):
        # nfdump abbreviates large counts, as in "2.4 M".
        for suffix, exponent in {"M": 6, "G": 9, "T": 12}.items():
            texts = pc.replace_substring_regex(texts, rf"^(\d+[.,]\d) {suffix}$", rf"\1e{exponent}")
    return pa.DictionaryArray.from_arrays(encoded.indices, texts)


def _parse_localized_numbers(texts: pa.Array, decimal: str, blank: float) -> pa.Array:
    thousands = _OTHER_MARK[decimal]
    grouped = pc.match_substring_regex(texts, _build_grouped_pattern(thousands))
    texts = pc.if_else(grouped, pc.replace_substring(texts, thousands, ""), texts)
    has_misplaced_mark = pc.match_substring(texts, thousands)
    texts = pc.replace_substring(texts, decimal, ".")
    valid = pc.and_(pc.match_substring_regex(texts, _NUMBER), pc.invert(has_misplaced_mark))
    values = np.array(pc.cast(pc.if_else(valid, texts, "nan"), pa.float64()))
    hexadecimal = pc.match_substring_regex(texts, _HEX)
    values[np.asarray(hexadecimal)] = [int(text, 16) for text in texts.filter(hexadecimal).to_pylist()]
    values[np.asarray(pc.is_in(texts, pa.array(["", "-"])))] = blank
    return pa.array(values)


_DAY_AND_MONTH = (
    r"^(?P<a>\d{1,2})(?P<mark>[./-])(?P<b>\d{1,2})[./-](?P<year>\d{4}|\d{2})(?P<rest>(?:[ T,].*)?)$"
)
#: Argus can join the date and the time with a point.
_DOTTED_TIME = r"^(\d+[/-]\d+[/-]\d+)\.(\d+:)"
_NUMERIC_TIME = re.compile(r"[+-]?[\d.,'\u2019\s]*([eE][+-]?\d+)?")


def contains_dates(column: pa.Array) -> bool:
    """Return whether most of the first values of `column` are dates rather than numbers."""
    if not pa.types.is_string(column.type):
        return pa.types.is_timestamp(column.type) or pa.types.is_date(column.type)
    texts = _sample_texts(column)
    dates = [
        text for text in texts if not _NUMERIC_TIME.fullmatch(text) or re.match(r"\d+\.\d+\.\d{4}", text)
    ]
    return len(dates) > len(texts) / 2


def matches_date_pattern(column: pa.Array, pattern: str) -> bool:
    """Return whether most of the first values of `column` match the regular expression `pattern`."""
    if not pattern or not pa.types.is_string(column.type):
        return False
    texts = _sample_texts(column)
    return sum(bool(re.fullmatch(pattern, text)) for text in texts) > len(texts) / 2


def _sample_texts(column: pa.Array) -> list[str]:
    start = column[:25]
    if not pc.all(pc.not_equal(start, "")).as_py():
        start = column.filter(pc.not_equal(column, ""))[:25]
    return [text.strip() for text in start.to_pylist()]


def _cast_iso_dates(texts: pa.Array) -> pa.Array | None:
    """Fast path. Return None unless all `texts` are ISO 8601 dates, all with a time zone or all without."""
    for zone in (None, "UTC"):
        with suppress(pa.ArrowInvalid):
            # A failing cast is slow and does not stop at the first error, so a sample goes first.
            pc.cast(texts[:25], pa.timestamp("us", zone))
            return pc.cast(texts, pa.timestamp("us", zone))
    return None


class DateParser:
    """Parser for the dates of one file. It retains the day and month order of earlier chunks."""

    def __init__(self, file: str, *, day_first: bool | None) -> None:
        self._file, self._day_first = file, day_first

    def parse(self, column: pa.Array, *, known_day_first: bool = False) -> Floats:
        """Return `column` as seconds since 1970. A date without a time zone is UTC.

        `known_day_first` sets the order of day and month, unless that is already determined.
        """
        if known_day_first and self._day_first is None:
            self._day_first = True
        if pa.types.is_string(column.type):
            texts = column
            if (column := _cast_iso_dates(texts)) is None:
                column = self._parse_timestamps(self._to_year_first(pc.utf8_trim_whitespace(texts)))
        micros = pc.cast(column, pa.timestamp("us", getattr(column.type, "tz", None)), safe=False)
        return pc.cast(micros, pa.int64()).to_numpy(zero_copy_only=False) / np.float64(1e6)

    def _to_year_first(self, texts: pa.Array) -> pa.Array:
        if any(re.match(_DOTTED_TIME, text) for text in _sample_texts(texts)):
            texts = pc.replace_substring_regex(texts, _DOTTED_TIME, r"\1 \2")
        texts = pc.replace_substring_regex(texts, r"^(\d{4})[/.](\d\d?)[/.](\d\d?)", r"\1-\2-\3")
        parts = pc.extract_regex(texts, _DAY_AND_MONTH)
        if parts.null_count == len(parts):
            return texts
        a, mark, b, year, rest = parts.flatten()
        if self._day_first is None:
            self._day_first = self._infer_day_first(texts.filter(parts.is_valid())[0].as_py(), a, mark, b)
        day, month = (a, b) if self._day_first else (b, a)
        if (is_invalid_month := pc.greater(pc.cast(month, pa.int32()), 12)).true_count:
            raise DataError(
                f"{self._file}: {texts.filter(is_invalid_month)[0].as_py()[:60]!r} has no such month if the "
                f"{'day' if self._day_first else 'month'} comes first. Check the dates and `day_first`."
            )
        century = pc.if_else(pc.less(pc.cast(year, pa.int32()), 70), "20", "19")
        year = pc.if_else(
            pc.equal(pc.binary_length(year), 2), pc.binary_join_element_wise(century, year, ""), year
        )
        date = pc.binary_join_element_wise(year, pc.utf8_lpad(month, 2, "0"), pc.utf8_lpad(day, 2, "0"), "-")
        return pc.coalesce(pc.binary_join_element_wise(date, pc.utf8_ltrim(rest, ","), ""), texts)

    def _infer_day_first(self, example: str, a: pa.Array, mark: pa.Array, b: pa.Array) -> bool | None:
        if re.match(r"\d\d-\d\d-\d\d\b", example):
            raise DataError(
                f"{self._file}: in {example!r} the year could come first or last. "
                "Write it with four digits or, if it is last, set the dataset's day_first."
            )
        first, second = pc.cast(a, pa.int32()), pc.cast(b, pa.int32())
        if pc.max(first).as_py() > 12 or pc.all(pc.equal(mark, ".")).as_py():
            return True
        if pc.max(second).as_py() > 12:
            return False
        if pc.all(pc.equal(first, second)).as_py():
            return None
        raise DataError(
            f"{self._file}: in {example!r} the day or the month could come first. "
            "Set the dataset's day_first = true or day_first = false."
        )

    def _parse_timestamps(self, texts: pa.Array) -> pa.Array:
        texts = pc.if_else(pc.is_in(texts, pa.array(["", "-"])), None, texts)
        if (iso_timestamps := _cast_iso_dates(texts)) is not None:
            return iso_timestamps
        import pandas as pd

        distinct = pc.dictionary_encode(texts)
        # Without a year, a date would default to the current date.
        has_year = pc.match_substring_regex(
            distinct.dictionary, r"(^|[^\d.,:])\d{4}(\D|$)|[A-Za-z]{3}[- ]\d\d\b"
        )
        date_texts = pc.if_else(has_year, distinct.dictionary, None).to_pandas()
        # "mixed" parses any format, but is about 100 times slower than the others.
        for date_format in ("%Y-%m-%d %I:%M:%S %p", "ISO8601", "mixed"):
            with warnings.catch_warnings(action="ignore"):
                timestamps = pd.to_datetime(date_texts, format=date_format, utc=True, errors="coerce")
            if timestamps.count() == date_texts.count():
                break
        if timestamps.isna().mean() > 0.5:
            example = distinct.dictionary[int(timestamps.isna().argmax())].as_py()
            raise DataError(
                f"{self._file}: {example[:60]!r} is not a date. "
                "Write times as 2024-01-31 13:45:00 or as numbers."
            )
        return pa.array(timestamps).take(distinct.indices)


def normalize_type(column: pa.Array) -> pa.Array:
    """Return a text `column` as strings without nulls, and any other column unchanged."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if column.type in (pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary(), pa.null()):
        column = pc.cast(column, pa.string())
    return _fill_null(column, "") if pa.types.is_string(column.type) else column


def to_words(column: pa.Array) -> Words:
    """Return `column` with normalized whitespace and accents. An integer has the same text in any type."""
    encoded = pc.dictionary_encode(column, null_encoding="encode")
    names = []
    for value in encoded.dictionary.to_pylist():
        if isinstance(value, float):
            value = None if value != value else int(value) if value.is_integer() else value
        text = "" if value is None else str(value)
        names.append(unicodedata.normalize("NFC", " ".join(text.split())))
    return Words(encoded.indices.to_numpy(), names)
