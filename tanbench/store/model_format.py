"""Serialises fitted models so that they still load after classes are renamed.

The core's own parts are stored as plain values. A plugin's model is pickled by class name, and
`renamed_classes.toml` redirects the names that have changed since.
"""

import io
import pickle
import tomllib
from functools import cache
from pathlib import Path
from typing import Any

import cloudpickle

from tanbench.api import Checkpoint, Transform
from tanbench.protocol.prediction import FittedModel, SourcePoint
from tanbench.protocol.scaling import Scaler


def serialize_model(model: FittedModel) -> bytes:
    """Return `model` as a pickle."""
    return cloudpickle.dumps(
        {
            "features": model.features,
            "scaler": vars(model.scaler),
            "checkpoints": [vars(item) | {"transform": vars(item.transform)} for item in model.checkpoints],
            "points": [{rule: vars(point) for rule, point in points.items()} for points in model.points],
            "queried_samples": model.queried_samples,
            "class_names": model.class_names,
        }
    )


def deserialize_model(payload: bytes) -> FittedModel:
    """Return the model in `payload`, which must be trusted: unpickling runs code."""
    values = _RenamingUnpickler(io.BytesIO(payload)).load()
    if isinstance(values, FittedModel):
        # Format 1 pickled the whole object.
        return values
    return FittedModel(
        values["features"],
        Scaler(**values["scaler"]),
        [
            Checkpoint(**item | {"transform": Transform(**item["transform"])})
            for item in values["checkpoints"]
        ],
        [{rule: SourcePoint(**point) for rule, point in points.items()} for points in values["points"]],
        values["queried_samples"],
        values.get("class_names", ()),
    )


@cache
def _load_renames() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name("renamed_classes.toml").read_text(encoding="utf-8"))


class _RenamingUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        renames = _load_renames()
        qualified = (
            renames["globals"].get(f"{module}:{name}") or f"{renames['modules'].get(module, module)}:{name}"
        )
        value = super().find_class(*qualified.split(":"))
        new_names = renames["attributes"].get(qualified)
        if not new_names:
            return value

        def set_state(instance: Any, state: dict[str, Any]) -> None:
            object.__setattr__(instance, "__class__", value)
            vars(instance).update({new_names.get(key, key): item for key, item in state.items()})

        return type(name, (value,), {"__setstate__": set_state})
