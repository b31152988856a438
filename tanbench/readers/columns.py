"""Column specifications, and their resolution against a header."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import lru_cache
from typing import Literal

import pyarrow as pa

from tanbench.api import DataError

#: The result of the "surrogateescape" error handler.
_UNDECODED_BYTE = "[\udc80-\udcff]"


@dataclass(frozen=True)
class Column:
    """Specification of one column to read."""

    #: Its names in files, in order of preference. Case, spacing and punctuation do not matter.
    names: tuple[str, ...]
    #: A "time" is a number, or a date that becomes seconds since 1970. An "identifier" is text for
    #: `Batch.identifiers`, and is read only on request. An "extra" is a number that is read only if its
    #: key is in `Source.extra_fields`.
    type: Literal["number", "text", "time", "identifier", "extra"] = "number"
    required: bool = True
    #: For a time written as a number: units per second.
    per_second: float = 1
    #: The value of a blank or "-". Other non-numeric text is always NaN.
    blank: float = float("nan")
    #: For a time: a regular expression for incomplete dates. The column is then omitted.
    unusable: str = ""
    #: For a time: a regular expression for dates in which this format is known to put the day first.
    day_first: str = ""
    #: For a time: True if the format writes dates, so that a spreadsheet's count of days is an error.
    is_date: bool = False
    #: True if the user chose the name, so that it selects between columns that differ only in case.
    is_user_defined: bool = False


Columns = Mapping[str, Column]


@dataclass(frozen=True)
class RawTable:
    """Consecutive rows of a file, before conversion."""

    #: The requested columns, by key.
    arrays: Mapping[str, pa.Array]
    #: The names of all the columns of the file.
    header: Sequence[str]
    #: The first column of the file, if it was read. A row of totals has its keyword there.
    first_column: pa.Array | None = None
    delimiter: str = ""
    #: Counts of the lines before these rows that were not parsed, by reason.
    skipped: Mapping[str, int] = field(default_factory=dict)


class SchemaMismatchError(DataError):
    """A file is empty, or its header does not match the requested columns."""


class MissingColumns(SchemaMismatchError):  # noqa: N818 (a public name)
    """A file lacks a required column. `header` lists the columns that it has."""

    def __init__(self, file: str, missing: Sequence[str], header: Sequence[str]) -> None:
        self.header = [name.strip() for name in header if name.strip()]
        suggestions = {name: get_close_matches(name, self.header, n=1, cutoff=0.8) for name in missing}
        missing_text = ", ".join(
            f"{name!r} (is it {n[0]!r}?)" if n else repr(name) for name, n in suggestions.items()
        )
        header_text = ", ".join(repr(name[:40]) for name in self.header[:15]) + (
            ", ..." if self.header[15:] else ""
        )
        advice = "Check that the file is in this dataset's format"
        if re.search(_UNDECODED_BYTE, "".join(self.header)):
            advice = 'Its header is not UTF-8: set the dataset\'s `encoding`, such as encoding = "cp1252"'
        super().__init__(f"{file}: no column {missing_text}. Its columns are: {header_text}. {advice}.")


@lru_cache(maxsize=2**12)
def normalise(name: str) -> str:
    """Return `name` without case, spacing and punctuation, the form in which column names are compared."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", name).casefold())) or name.strip()


def count_matches(columns: Columns, header: Sequence[str]) -> int:
    """Return how many of `columns` occur in `header`."""
    present = set(map(normalise, header))
    return sum(any(normalise(name) in present for name in column.names) for column in columns.values())


def resolve_columns(file: str, columns: Columns, header: Sequence[str]) -> dict[str, int]:
    """Return the index in `header` of each of `columns` that occurs there.

    Raises `DataError`, naming `file`, if a required column is missing or a name is ambiguous.
    """
    normalized_header = [normalise(name) for name in header]
    positions = {}
    missing: list[str] = []
    for key, column in columns.items():
        name = next((name for name in column.names if normalise(name) in normalized_header), None)
        if name is None:
            missing += column.names[:1] if column.required else []
            continue
        indices = [index for index, other in enumerate(normalized_header) if other == normalise(name)]
        # An exact name selects between different punctuation, but between letter cases only if user-defined.
        fold = str if column.is_user_defined else str.casefold
        indices = [index for index in indices if fold(header[index].strip()) == fold(name)] or indices
        if len(indices) > 1:
            raise DataError(
                f"{file}: {len(indices)} columns are named {name!r} "
                f"({', '.join(repr(header[index]) for index in indices)}). Rename or remove all but one, or "
                "give the exact name in `columns` if the plugin has that key."
            )
        positions[key] = indices[0]
    if missing:
        raise MissingColumns(file, missing, header)
    return positions
