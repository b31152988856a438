"""Describes feature values in their own units: medians, or the commonest values of a categorical feature."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np

from tanbench.api import Floats
from tanbench.diagnostics.results import format_percent

#: A value is common if at least this fraction of the rows has it.
_MIN_COMMON_FRACTION = 0.05
_MAX_COMMON_VALUES = 3
#: Common values describe a feature only if they cover this fraction of the rows.
_MIN_COVERED_FRACTION = 0.2
#: Explains the output of `FeatureFormatter.summarize_values`.
SUMMARY_NOTE = (
    "Each feature has its unscaled median and quartiles, or its commonest values if it is categorical."
)


def find_common_values(values: Floats) -> dict[float, float]:
    """Return the commonest of `values` with their fractions, or nothing if they cover few of the rows."""
    distinct, counts = np.unique(values, return_counts=True)
    fractions = counts / len(values)
    common_values = {
        float(distinct[index]): float(fractions[index])
        for index in np.argsort(-counts, kind="stable")[:_MAX_COMMON_VALUES]
        if fractions[index] >= _MIN_COMMON_FRACTION
    }
    return common_values if sum(common_values.values()) >= _MIN_COVERED_FRACTION else {}


def compute_category_distance(first: Floats, second: Floats) -> float:
    """Return the largest difference between the fractions of `first` and of `second` that have one value."""
    _, codes = np.unique(np.concatenate([first, second]), return_inverse=True)
    weights = np.repeat([1 / len(first), -1 / len(second)], [len(first), len(second)])
    return float(np.abs(np.bincount(codes, weights)).max().round(9))


@dataclass(frozen=True)
class FeatureFormatter:
    """Formats unscaled values, according to the mapper's `units` and `categorical` declarations."""

    units: Mapping[str, str] = field(default_factory=dict)
    categorical: Collection[str] = ()

    def format_value(self, feature: str, value: float) -> str:
        """Format one `value` of `feature`. A category is never rounded or grouped in thousands."""
        if feature in self.categorical:
            return f"{value:z.15g}"
        return format(value, ",.0f" if 999.5 <= abs(value) < 1e15 else "z.3g")

    def summarize_values(self, feature: str, values: Floats) -> str:
        """Return the median and quartiles of `values`, or the commonest ones if `feature` is categorical."""
        if feature in self.categorical:
            if not (common_values := find_common_values(values)):
                quartiles = np.quantile(values, [0.25, 0.75], method="inverted_cdf")
                low, high = (self.format_value(feature, value) for value in quartiles)
                return f"spread, with half from {low} to {high}"
            return ", ".join(
                f"{self.format_value(feature, value)} ({format_percent(fraction)})"
                for value, fraction in common_values.items()
            )
        low, median, high = (
            self.format_value(feature, value) for value in np.quantile(values, [0.25, 0.5, 0.75])
        )
        return median if low == high else f"{median} ({low} to {high})"

    def compare_values(self, feature: str, groups: Mapping[str, Floats]) -> str:
        """Return a clause that summarizes `feature` in each of `groups`, keyed like "on the source"."""
        if feature in self.categorical:
            parts = [f"{self.summarize_values(feature, values)} {name}" for name, values in groups.items()]
            subject = "its commonest values are" if all(map(find_common_values, groups.values())) else "it is"
            return f"{subject} {', but '.join(parts)}"
        # A declared unit may be followed by an explanation, as in "bytes, both directions".
        unit = re.split("[,:]", self.units.get(feature, ""))[0]
        medians = [self.format_value(feature, float(np.median(values))) for values in groups.values()]
        if len(set(medians)) > 1:
            subject, texts = "median is", medians
        else:
            subject = "median and quartiles are"
            texts = [self.summarize_values(feature, values) for values in groups.values()]
        parts = [f"{text} {name}" for text, name in zip(texts, groups, strict=True)]
        return f"its {subject} {' and '.join(parts)}" + f" ({unit})" * (unit not in ("", feature))
