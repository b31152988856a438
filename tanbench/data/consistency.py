"""Checks that span the batches of a dataset."""

from collections.abc import Mapping

import numpy as np

from tanbench.api import FLOW_MEASURES, TIME, DataError, Floats, Labels, TableKind

#: Fewer rows add up to the next one by chance too often.
_MIN_SUMMED_ROW_COUNT = 3
#: With this many rows, equal packet and byte sums identify totals whatever their duration.
_LARGE_SUMMED_ROW_COUNT = 20


class BenignWordCheck:
    """Detects a `benign` parameter that would turn benign rows into attacks."""

    def __init__(self) -> None:
        self._matches: dict[str, bool] = {}
        self._families: set[str] = set()

    def add(self, labels: Labels) -> None:
        """Record the words in `labels`."""
        for word, is_matched in labels.benign_matches.items():
            self._matches[word] = is_matched or self._matches.get(word, False)
        self._families.update(labels.inferred_families)

    def verify(self) -> None:
        """Raise `DataError` if a `benign` word matched no row, while other words became attack families."""
        unmatched = [word for word, is_matched in self._matches.items() if not is_matched]
        if unmatched and self._families:
            families = ", ".join(repr(word[:40]) for word in sorted(self._families)[:12])
            raise DataError(
                f"{unmatched[0]!r} in `benign` matches no label, and these labels would be attacks: "
                f"{families}. Correct the word, or remove it if no row has it "
                "(for attacks only, benign = [])."
            )


class TotalsDetector:
    """Detects a row of totals without a keyword: a last row that is the sum of its file's other rows."""

    def __init__(self, kind: TableKind) -> None:
        self._kind = kind
        self._file = ""
        #: The sum and the number of nonzero values of each field, over the rows of the file so far.
        self._sums: dict[str, tuple[float, int]] = {}

    def ends_with_totals(self, file: str, fields: Mapping[str, Floats]) -> bool:
        """Return whether the last row of `fields`, the next batch of `file`, is a row of totals."""
        if file != self._file:
            self._file, self._sums = file, {}
        names = (
            FLOW_MEASURES
            if self._kind == "flows"
            else [name for name in fields if name != TIME or self._kind == "packets"]
        )
        summed_row_counts = {}
        for name in names:
            if not len(values := np.asarray(fields[name], np.float64)):
                return False
            total, count = self._sums.get(name, (0.0, 0))
            if not -1e100 < values.min() <= values.max() < 1e100:
                values = np.where(np.abs(values) < 1e100, values, 0)
            total, count = total + float(values[:-1].sum()), count + int(np.count_nonzero(values[:-1] != 0))
            summed_row_counts[name] = count if abs(values[-1] - total) <= 1e-9 * abs(total) else 0
            self._sums[name] = total + values[-1], count + bool(values[-1])
        if self._kind == "flows":
            count = min(summed_row_counts["packets"], summed_row_counts["bytes"])
            if count >= _LARGE_SUMMED_ROW_COUNT or (
                count >= 2 and TIME in fields and np.isnan(fields[TIME][-1])
            ):
                return True
        return len(names) > 1 and min(summed_row_counts.values()) >= _MIN_SUMMED_ROW_COUNT
