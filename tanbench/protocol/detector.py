"""A trained model with all that it needs to raise alerts."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tanbench.api import Checkpoint, Floats, MapperSpec
from tanbench.protocol.prediction import Scorer
from tanbench.protocol.scaling import Scaler
from tanbench.registry import Registry, resolve_plugin


@dataclass(frozen=True)
class Detector:
    """A mapper, a scaler, a model and a threshold."""

    name: str
    #: The mapper's entry, as in a suite.
    mapper: Mapping[str, Any]
    features: list[str]
    scaler: Scaler
    checkpoint: Checkpoint
    threshold: float
    #: What it was trained on and how it measured, as JSON values. It holds no traffic.
    provenance: Mapping[str, Any]

    @property
    def description(self) -> str:
        """Its name, its seed or number of labels, and its threshold."""
        provenance = self.provenance
        origin = (
            f"seed {provenance['seed']}" if "seed" in provenance else f"{provenance['training_rows']} labels"
        )
        return f"{self.name}, {origin}, threshold {provenance['threshold_rule']} ({self.threshold:.4g})"

    def score(self, x: Floats) -> Floats:
        """Return the margin of each row of the unscaled features `x`."""
        return Scorer(x, self.scaler)(self.checkpoint, "target")


def resolve_mapper(entry: Mapping[str, Any], registry: Registry) -> tuple[MapperSpec, Any]:
    """Return the spec in `registry` and the parameters of the mapper `entry`."""
    settings = dict(entry)
    return resolve_plugin(registry.get("mapper", settings.pop("name")), settings)
