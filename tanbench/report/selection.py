"""The metric and the methods that a report shows."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from tanbench.api import InputError, suggest
from tanbench.report.display_names import shorten_method_name
from tanbench.stats.cells import STANDARD_METRIC_INFO
from tanbench.stats.ranking_groups import RankingGroup
from tanbench.store.queries import Snapshot


@dataclass(frozen=True)
class Selection:
    """The metric and methods that the user requested."""

    metric: str | None = None
    #: A glob or a display name that filters the displayed rows. It does not affect ranks or statistics.
    method: str = "*"

    def includes_method(self, method: str) -> bool:
        """Return whether the method named `method` is displayed."""
        return fnmatchcase(method, self.method) or self.method in (method, shorten_method_name(method))

    def get_metrics(self, study_metrics: Sequence[str]) -> list[str]:
        """Return the ranking metric, followed by the remaining `study_metrics`."""
        return list(dict.fromkeys([self.metric or study_metrics[0], *study_metrics]))

    def get_groups(self, snapshot: Snapshot) -> list[RankingGroup]:
        """Return the ranking groups of `snapshot` that have the metric and a displayed method."""
        groups = [
            group
            for group in filter_groups_by_metric(snapshot.groups, self.metric)
            if any(self.includes_method(method.name) for method in group.methods)
        ]
        if snapshot.groups and not groups:
            names = {method.name for group in snapshot.groups for method in group.methods}
            raise InputError(
                f"no method matches {self.method!r}. {suggest(self.method, sorted(names)[:200])}"
            )
        return groups


def filter_groups_by_metric(groups: Sequence[RankingGroup], metric: str | None) -> Sequence[RankingGroup]:
    """Return those of `groups` whose study has `metric`, or raise `InputError` if none has."""
    names = dict.fromkeys(
        [*STANDARD_METRIC_INFO, *(name for group in groups for name in group.settings.metrics)]
    )
    if metric is not None and metric not in names:
        raise InputError(
            f"no metric is named {metric!r}. {suggest(metric, names)} "
            "To add a plugin's metric, list it in the study's `metrics`, and run the suite again."
        )
    return [group for group in groups if metric is None or metric in group.settings.metrics]
