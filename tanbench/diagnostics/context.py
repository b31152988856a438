"""The rows, scores and models that panels read, as size-limited, seeded and cached samples."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from tanbench.api import Checkpoint, Floats, InputError, Integers, MapperSpec, Side, Streams
from tanbench.diagnostics.cell_selection import DiagnosisTarget
from tanbench.diagnostics.feature_values import FeatureFormatter
from tanbench.diagnostics.results import PanelUnavailableError
from tanbench.protocol.prediction import FittedModel, Scorer
from tanbench.protocol.preprocessing import make_read_only
from tanbench.protocol.scaling import Scaler, fit_scaler
from tanbench.protocol.subsets import SampleSubset
from tanbench.registry import Registry
from tanbench.store.model_store import ModelStore
from tanbench.store.stored_results import StoredCell

#: Maps unscaled feature rows to scores.
type ScoreFunction = Callable[[Floats], Floats]

CLASS_NAMES = ("benign", "attack")
#: A statistic on fewer rows than this is skipped.
MIN_ROW_COUNT = 10
#: The maximum number of rows per side that the data audit checks.
MAX_CHECKED_ROWS = 100_000
_VALIDATION_ROWS = 20_000
_MAX_TEST_SCORES = 1_000_000
_SCALER_ROWS = 100_000


class RowPool:
    """The concatenated rows of several sample subsets, with seeded sampling."""

    def __init__(self, subsets: Sequence[SampleSubset], streams: Streams) -> None:
        self._sample_sets = [subset.samples for subset in subsets]
        self._streams = streams
        self._rows = [subset.rows() for subset in subsets]
        self.y: Integers = self.read_column("attack")
        self.class_counts: list[int] = np.bincount(self.y, minlength=2).tolist()

    def __len__(self) -> int:
        return len(self.y)

    def read_column(self, column: str) -> Any:
        """Return the values of `column` for all rows."""
        pairs = zip(self._sample_sets, self._rows, strict=True)
        return np.concatenate([samples.column(column)[rows] for samples, rows in pairs])

    def sample_indices(self, max_count: int, label: int | None = None) -> Integers:
        """Return up to `max_count` row indices in random order, optionally only of the class `label`."""
        rng = self._streams.generator(f"draw {label}")
        if label is None:
            return rng.choice(len(self), min(max_count, len(self)), replace=False)
        return rng.choice(
            np.flatnonzero(self.y == label), min(max_count, self.class_counts[label]), replace=False
        )

    def read_features(self, indices: Integers) -> Floats:
        """Return the unscaled features of the rows at `indices`."""
        x = np.empty((len(indices), len(self._sample_sets[0].info.features)))
        start = 0
        for samples, rows in zip(self._sample_sets, self._rows, strict=True):
            is_in_subset = (indices >= start) & (indices < start + len(rows))
            x[is_in_subset] = samples.column("x")[rows[indices[is_in_subset] - start]]
            start += len(rows)
        return x

    def sample_features(self, max_count: int, label: int | None = None) -> Floats:
        """Return the features of up to `max_count` random rows, optionally only of the class `label`."""
        return self.read_features(self.sample_indices(max_count, label))

    def sample_by_class(self, max_count: int) -> tuple[Floats, Integers]:
        """Return the features and labels of up to `max_count` random rows of each class."""
        indices = np.concatenate([self.sample_indices(max_count, label) for label in (0, 1)])
        return self.read_features(indices), self.y[indices]


@dataclass(frozen=True)
class LabelledScores:
    """Scores and their labels."""

    scores: Floats
    y: Integers

    @property
    def has_both_classes(self) -> bool:
        """Whether `y` contains both classes."""
        return 0 < int(self.y.sum()) < len(self.y)


@dataclass(frozen=True)
class FeatureSpace:
    """A representation in which rows are compared: scaled features, a transform, or an embedding."""

    name: str
    scaler: Scaler
    checkpoint: Checkpoint | None = None
    use_embedding: bool = False

    def __call__(self, x: Floats, side: Side) -> Floats:
        """Map the unscaled rows `x` of `side` into this space."""
        x = make_read_only(self.scaler(x))
        if self.checkpoint:
            x = (
                self.checkpoint.embed(x, side)
                if self.use_embedding
                else self.checkpoint.transform.apply(x, side)
            )
        if not np.isfinite(x).all():
            raise PanelUnavailableError(f"Some values of the {self.name} are not finite.")
        return np.asarray(x, np.float64)


class DiagnosisContext:
    """Lazily loaded inputs for the panels of one cell."""

    def __init__(self, diagnosis_target: DiagnosisTarget, plugins: Sequence[Path] = ()) -> None:
        self.diagnosis_target = diagnosis_target
        self.cell = diagnosis_target.cell
        self.row = diagnosis_target.cell.row
        self.plugins = plugins
        self.info = self.cell.task.target.info
        self.features, self.labelled = self.info.features, self.info.labelled
        #: Whether the target rows are labelled or assumed benign.
        self.has_classes: bool = self.labelled or self.row["assume_benign"]
        self.seed = self._create_streams("methods").seed("seed")

    def _create_streams(self, purpose: str) -> Streams:
        # The method name is excluded, so that all methods of a task are measured on the same rows.
        return Streams((self.row["seed"], "diagnosis", purpose))

    def create_rng(self, purpose: str) -> np.random.Generator:
        """Return the random generator for `purpose`, seeded by the cell's seed."""
        return self._create_streams(purpose).generator("draw")

    @cached_property
    def registry(self) -> Registry:
        """The installed plugins, and those of the `plugins` files."""
        return Registry(self.plugins)

    @property
    def mapper_entry(self) -> dict[str, Any]:
        """The mapper's name and parameters."""
        return json.loads(self.cell.datasets[-1]["mapper_parameters"])

    @cached_property
    def mapper(self) -> MapperSpec | None:
        """The mapper's spec, or None if its plugin is not loaded."""
        try:
            return self.registry.get("mapper", self.mapper_entry["name"]).spec
        except InputError:
            return None

    @cached_property
    def formatter(self) -> FeatureFormatter:
        """The formatter of unscaled feature values."""
        return (
            FeatureFormatter(self.mapper.units, self.mapper.categorical)
            if self.mapper
            else FeatureFormatter()
        )

    @cached_property
    def source(self) -> RowPool:
        """The source's training rows."""
        return RowPool(self.cell.splits.train, self._create_streams("source"))

    @cached_property
    def validation(self) -> RowPool:
        """The source's validation rows."""
        return RowPool(self.cell.splits.validation, self._create_streams("validation"))

    @cached_property
    def target(self) -> RowPool:
        """The test rows."""
        return RowPool([self.cell.splits.test], self._create_streams("target"))

    @cached_property
    def audit_samples(self) -> dict[str, Floats]:
        """The unscaled features of up to `MAX_CHECKED_ROWS` rows, by side."""
        pools = {"source": self.source, "target": self.target}
        return {side: pool.sample_features(MAX_CHECKED_ROWS) for side, pool in pools.items()}

    @cached_property
    def fitted(self) -> FittedModel:
        """The cell's fitted model."""
        return load_model(self.cell)

    @property
    def checkpoint(self) -> Checkpoint:
        """The checkpoint that the selector chose."""
        return self.fitted.checkpoints[self.row["checkpoint"]]

    @property
    def uses_source(self) -> bool:
        """Whether the method has results on source validation."""
        return any(point["source_tn"] is not None for point in self.row["operating_points"])

    def get_scorer(self, side: Side) -> ScoreFunction:
        """Return the function that scores unscaled rows of `side`."""
        scaler, checkpoint = self.fitted.scaler, self.checkpoint
        return lambda x: Scorer(np.asarray(x, np.float64), scaler)(checkpoint, side)

    @cached_property
    def scaler(self) -> Scaler:
        """A scaler fitted on the source: the model's scaler if that is one, else a new one."""
        try:
            if self.uses_source and self.row["adapter_sees"] != "budget":
                return self.fitted.scaler
        except PanelUnavailableError:
            pass
        x = self.source.sample_features(_SCALER_ROWS)
        return fit_scaler(self.row["scaling"], lambda: [x])

    @cached_property
    def source_scores(self) -> LabelledScores:
        """The scores of a sample of source validation."""
        if not self.uses_source:
            raise PanelUnavailableError("This method never sees the source.")
        indices = self.validation.sample_indices(_VALIDATION_ROWS)
        return LabelledScores(
            self.get_scorer("source")(self.validation.read_features(indices)), self.validation.y[indices]
        )

    @cached_property
    def target_scores(self) -> LabelledScores:
        """The stored scores of the test rows."""
        return self.load_target_scores(self.cell)

    def load_target_scores(self, cell: StoredCell) -> LabelledScores:
        """Return the stored test scores of `cell`, subsampled if they exceed the limit."""
        rows, scores = cell.test
        if len(rows) > _MAX_TEST_SCORES:
            sampled_indices = np.sort(
                self.create_rng("scores").choice(len(rows), _MAX_TEST_SCORES, replace=False)
            )
            rows, scores = rows[sampled_indices], scores[sampled_indices]
        return LabelledScores(scores, cell.task.target.column("attack")[rows])

    @cached_property
    def spaces(self) -> list[FeatureSpace]:
        """The available feature spaces, starting with the scaled features."""
        spaces = [FeatureSpace("features", self.scaler)]
        try:
            scaler, checkpoint = self.fitted.scaler, self.checkpoint
        except PanelUnavailableError:
            return spaces
        if checkpoint.transform.source or checkpoint.transform.target:
            spaces.append(FeatureSpace("transformed features", scaler, checkpoint))
        if not hasattr(checkpoint.model, "embed"):
            return spaces
        if not (unadapted := self._load_unadapted_model()):
            return [*spaces, FeatureSpace("embedding", scaler, checkpoint, use_embedding=True)]
        return [
            *spaces,
            FeatureSpace("embedding before", unadapted[0], unadapted[1], use_embedding=True),
            FeatureSpace("embedding after", scaler, checkpoint, use_embedding=True),
        ]

    def _load_unadapted_model(self) -> tuple[Scaler, Checkpoint] | None:
        """Return the scaler and checkpoint of the parent fit, or else of the control."""
        control = self.diagnosis_target.control
        try:
            if self.diagnosis_target.parent:
                parent = ModelStore(self.cell.workspace).load(self.diagnosis_target.parent)
                epochs = {checkpoint.epoch: checkpoint for checkpoint in parent.checkpoints}
                return parent.scaler, epochs[self.checkpoint.epoch]
            if control and control.row["adapter_sees"] == "nothing" and not self.row["control_adapter"]:
                return control.fitted.scaler, control.checkpoint
        except InputError:
            pass
        return None

    def require_threshold(self) -> float:
        """Return the cell's threshold, or raise `PanelUnavailableError` if it has none."""
        if self.row["threshold"] is None:
            raise PanelUnavailableError(
                f"The method has no source validation, so no {self.row['threshold_rule']} threshold."
            )
        return self.row["threshold"]

    def require_labels(self) -> None:
        """Raise `PanelUnavailableError` unless the target is labelled."""
        if not self.labelled:
            raise PanelUnavailableError("The target has no labels.")

    def require_both_classes(self) -> None:
        """Raise `PanelUnavailableError` unless the test rows contain both classes."""
        self.require_labels()
        if not all(self.target.class_counts):
            raise PanelUnavailableError(
                f"Every test row is {('benign', 'an attack')[self.target.class_counts[1] > 0]}."
            )

    def require_rows(self) -> None:
        """Raise `PanelUnavailableError` unless source and target both have `MIN_ROW_COUNT` rows."""
        if min(len(self.source), len(self.target)) < MIN_ROW_COUNT:
            raise PanelUnavailableError(
                f"This needs {MIN_ROW_COUNT} rows on each side. The source has {len(self.source):,}, "
                f"and the target {len(self.target):,}."
            )


def load_model(cell: StoredCell) -> FittedModel:
    """Load the model of `cell`, or raise `PanelUnavailableError`."""
    try:
        return cell.fitted
    except InputError as error:
        raise PanelUnavailableError(f"The model cannot be loaded: {error}") from None
    except ImportError as error:
        raise PanelUnavailableError(
            f"The model cannot be loaded: {error}. Install it, or pass --plugin."
        ) from None
