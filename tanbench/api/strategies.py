"""Query strategies for active learning: what a strategy receives, and what it declares."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

from tanbench.api.contexts import Labelled
from tanbench.api.data import Floats, Integers
from tanbench.api.random import Streams
from tanbench.api.specs import Kind, Spec


@dataclass(frozen=True)
class QueryContext:
    """The input of one query round. It contains only the labels of `queried`."""

    #: The pool: scaled float32 features, shuffled and read-only. Rows may repeat.
    x: Floats
    #: Indices into `x` of the rows already queried, in query order.
    queried: Integers
    #: One per queried row: 1 for attack, 0 for benign, -1 if the analyst skipped it. They may be noisy.
    labels: Integers
    #: The number of rows to select in this round.
    count: int
    #: Differs by round.
    streams: Streams
    #: Returns the current model's margins on `x` (0 or more means attack), or None if no model ranks yet:
    #: there is no source model, and `labels` lacks a class.
    score_pool: Callable[[], Floats | None]
    #: True if the model also learns from a source's labels. `StrategySpec.predict_labels` is then not used.
    has_source: bool = False


@dataclass(frozen=True, kw_only=True)
class StrategySpec(Spec):
    """A rule that selects the pool rows to label next."""

    kind: ClassVar[Kind] = "strategy"
    #: Returns `QueryContext.count` distinct indices into `QueryContext.x` that are not in
    #: `QueryContext.queried`, most useful first: the budget may truncate the batch.
    select_rows: Callable[[Any, QueryContext], Integers]
    #: Optional. Takes the parameters, the labelled rows (of both classes), the pool's other rows and streams,
    #: and returns None, or a pseudo-label (0 or 1) for each of the latter. The final model trains on both.
    predict_labels: Callable[[Any, Labelled, Floats, Streams], Integers | None] | None = None
    #: True for the baseline that other strategies are tested against.
    control: bool = False
