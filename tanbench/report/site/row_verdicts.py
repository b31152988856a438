"""The one verdict that a ranking's row shows, and the comparisons behind it."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

from tanbench.report.leaderboard import VERDICT_SCOPE_NOTE, format_verdict
from tanbench.report.tables import format_interval
from tanbench.stats.comparisons import Comparison
from tanbench.stats.ranking import Ranking, RankingEntry
from tanbench.stats.verdicts import TOO_FEW_ROWS, TOO_FEW_SEEDS

LEGEND_NOTES = (
    "A score is a mean over seeds, then over tasks; ± is the standard deviation over seeds.",
    "A method with a control, such as the same classifier without adaptation, is tested against it. Any "
    "other method is tested against the first. Open a verdict for its details.",
    "Verdicts are t-tests on the mean over tasks, with Holm's adjustment, at 5%. Methods that share a "
    "tie group's letter cannot be told apart.",
    VERDICT_SCOPE_NOTE,
)

type Tone = Literal["better", "neutral", "worse", "unranked"]
#: In the order of a sort with the best first.
_TONES: tuple[Tone, ...] = ("better", "neutral", "worse", "unranked")


@dataclass(frozen=True)
class Verdict:
    """A method against one of its controls, or else against the first-ranked method."""

    label: str
    tone: Tone = "neutral"
    #: The control's stored name.
    control: str | None = None
    difference: str = ""
    #: The interval, and the number of single tasks that are decided each way.
    evidence: str = ""

    @property
    def sort_value(self) -> int:
        """Lower is better."""
        return _TONES.index(self.tone)


def collect_row_verdicts(ranking: Ranking, entries: Sequence[RankingEntry]) -> list[list[Verdict]]:
    """Return the verdicts on each of `entries` of `ranking`, starting with the one that its row shows.

    That is the verdict against the strategy's, adapter's, selector's or mapper's control, whichever exists
    first. The choice never depends on the result.
    """
    by_pair: defaultdict[str, dict[str, list[Comparison]]] = defaultdict(dict)
    for comparison in ranking.comparisons:
        by_pair[comparison.method].setdefault(comparison.control, []).append(comparison)
    means = {(comparison.method, comparison.control): comparison for comparison in ranking.mean_comparisons}
    strategies = {method.name: method.strategy for method in ranking.group.methods}
    has_too_few_rows = ranking.has_too_few_rows

    def list_verdicts(entry: RankingEntry) -> list[Verdict]:
        name = entry.method.name
        controls = sorted(by_pair[name], key=lambda control: strategies[control] == strategies[name])
        verdicts = [
            _compare_with_control(by_pair[name][control], means.get((name, control))) for control in controls
        ]
        if not entry.position:
            return [Verdict(f"not ranked: {int(100 * entry.coverage)}% coverage", "unranked"), *verdicts]
        return [*verdicts, _compare_with_first(ranking, entry, has_too_few_rows=has_too_few_rows)]

    return list(map(list_verdicts, entries))


def _compare_with_control(by_task: Sequence[Comparison], mean: Comparison | None) -> Verdict:
    counts = Counter(comparison.verdict for comparison in by_task)
    decided = " and ".join(f"{name} on {counts[name]}" for name in ("better", "worse") if counts[name])
    evidence = [
        mean and mean.low is not None and f"95% interval {format_interval(mean.low, mean.high, '+.3f')}",
        len(by_task) > 1 and f"{decided or 'decided on none'} of {len(by_task)} tasks",
    ]
    return Verdict(
        format_verdict(mean) if mean else "incomplete",
        next((tone for tone in _TONES if mean and mean.verdict == tone), "neutral"),
        by_task[0].control,
        f"{fmean(comparison.difference for comparison in by_task):+z.3f}",
        "; ".join(text for text in evidence if text),
    )


def _compare_with_first(ranking: Ranking, entry: RankingEntry, *, has_too_few_rows: bool) -> Verdict:
    if entry.position == 1:
        return Verdict("ranked first")
    if has_too_few_rows or len(ranking.group.seeds) < 2:
        return Verdict(TOO_FEW_ROWS if has_too_few_rows else TOO_FEW_SEEDS)
    if not entry.tie_groups:
        return Verdict("not tested against the first")
    if entry.is_tied_with(ranking.entries[0]):
        return Verdict("tied with the first")
    return Verdict("behind the first", "worse")
