"""The arguments that plugins receive. Features are scaled float32, and every array is read-only."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tanbench.api.data import Floats, Integers
from tanbench.api.models import Checkpoint, Model, Trained, checkpoints
from tanbench.api.random import Streams


@dataclass(frozen=True)
class Labelled:
    """Feature rows with their labels: 1 for attack, 0 for benign."""

    x: Floats
    y: Integers
    #: The index of each row's source dataset, from 0. None unless there are several sources.
    domain: Integers | None = None
    #: With `labels = "family"`: 0 for benign, and from 1 for each attack family of the training rows.
    classes: Integers | None = None

    def __len__(self) -> int:
        return len(self.y)

    def __add__(self, other: Labelled) -> Labelled:
        domain = None
        if self.domain is not None and other.domain is not None:
            domain = np.concatenate([self.domain, other.domain])
        return Labelled(np.concatenate([self.x, other.x]), np.concatenate([self.y, other.y]), domain)


@dataclass(frozen=True)
class Alignment:
    """An adapter's penalty and the rows it works on, for the shared training loop."""

    #: Makes the penalty, given the width of the embedding.
    build: Callable[[int], Any]
    unlabelled: Floats
    validation: Floats


@dataclass(frozen=True)
class Training:
    """What a classifier fits on. It cannot tell the scenario from this."""

    x: Floats
    y: Integers
    streams: Streams
    #: One per row. Only with the `weights` ability.
    weights: Floats | None = None
    #: A model of this classifier to continue from, and leave unchanged. Only with `continue`.
    start: Model | None = None
    #: Only with `embedding`.
    alignment: Alignment | None = None
    #: Above 0: take at least this many optimiser steps. Only the last checkpoint is then used.
    min_steps: int = 0
    #: "cuda" only with the `cuda` ability.
    device: str = "cpu"
    #: Above 1 only with the `threads` ability.
    threads: int = 1
    #: As in `Labelled`.
    domain: Integers | None = None
    #: As in `Labelled`, and only with `multiclass`. The model then needs `score_classes`.
    classes: Integers | None = None

    @property
    def labels(self) -> Integers:
        """`classes` if they are given, and otherwise `y`."""
        return self.y if self.classes is None else self.classes

    @property
    def class_count(self) -> int:
        """The highest of `labels` plus 1, and at least 2."""
        return int(self.labels.max(initial=1)) + 1


@dataclass(frozen=True)
class Learner:
    """The method's classifier, as an adapter sees it."""

    params: Any
    streams: Streams
    device: str
    threads: int
    train: Callable[[Any, Training], Trained]
    #: Makes the classifier's torch encoder from `(params, number of features)`. Only with `embedding`.
    encoder: Callable[[Any, int], Any] | None = None

    def fit(
        self,
        rows: Labelled,
        *,
        weights: Floats | None = None,
        start: Model | None = None,
        alignment: Alignment | None = None,
        min_steps: int = 0,
    ) -> list[Checkpoint]:
        """Train on `rows`. `weights`, `start`, `alignment` and `min_steps` are as in `Training`."""
        options = {"weights": weights, "start": start, "alignment": alignment, "min_steps": min_steps}
        return checkpoints(self.train(self.params, create_training(self, rows, **options)))


def create_training(learner: Learner, rows: Labelled, **options: Any) -> Training:
    """Return what `learner` trains on for `rows`. `options` are the keywords of `Learner.fit`."""
    return Training(
        rows.x,
        rows.y,
        learner.streams,
        device=learner.device,
        threads=learner.threads,
        domain=rows.domain,
        classes=rows.classes,
        **options,
    )


@dataclass(frozen=True)
class Adaptation:
    """What an adapter may see. A field that its spec does not declare has no rows."""

    source: Labelled
    #: The source's validation split.
    validation: Labelled
    #: Target features alone: shuffled, and disjoint from the test rows.
    unlabelled: Floats
    #: The target rows whose labels the scenario pays for.
    budget: Labelled
    classifier: Learner
    streams: Streams
    #: Those that its spec lists.
    other_classifiers: Sequence[Learner] = ()


@dataclass(frozen=True)
class Evidence:
    """What a selector chooses from: every epoch of every fit that the method searches, in order."""

    checkpoints: Sequence[Checkpoint]
    validation: Labelled
    #: No rows unless the spec sets `sees = "unlabelled"`.
    unlabelled: Floats
    streams: Streams
