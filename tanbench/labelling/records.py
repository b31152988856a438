"""The user's labels, in one JSON file that no other command changes.

Each flow is stored whole, so a label depends on no log, cache or model.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from tanbench.api import InputError
from tanbench.registry import format_validation_error
from tanbench.store.workspace import Workspace
from tanbench.utils.filesystem import atomic_path

type Answer = Literal["attack", "benign", "skip"]


class Flow(BaseModel):
    """A flow that was shown to the analyst."""

    #: The fields of its table, without a missing time.
    fields: dict[str, float]
    identifiers: dict[str, str]
    #: Where it was when it was selected. The log may have changed since.
    file: str
    row: int
    dataset: str
    byte_layer: str | None
    synthetic: bool
    #: True if it was drawn at random to measure the detector. It is then never trained on.
    is_audit: bool


class Audit(BaseModel):
    """Random samples of the flows on which one detector alerts, and of the others."""

    #: Identifies the detector. Empty if there was none.
    training_key: str
    training_count: int
    #: The number of the pool's flows that were eligible, and of those that alert.
    pool_count: int
    alert_count: int
    is_pool_sampled: bool
    alert_keys: list[str]
    other_keys: list[str]


class LogLocation(BaseModel):
    """How a log is read."""

    dataset: str
    definition: dict[str, Any]
    path: Path | None
    data_directory: Path


class Labels(BaseModel):
    """All that `tanbench label` keeps."""

    format: Literal[1] = 1
    classifier: str = "extra-trees"
    strategy: str = "diverse-margin"
    #: The log of the latest batch.
    log: LogLocation | None = None
    #: By key.
    flows: dict[str, Flow] = {}
    #: By key, oldest first.
    answers: dict[str, Answer] = {}
    audits: list[Audit] = []
    #: The unlabelled flows from `merge_pools`, if the strategy pseudo-labels them.
    serialized_pool: str = ""

    def list_query_keys(self) -> list[str]:
        """Return the keys of the answered or skipped flows that a strategy selected, oldest first."""
        return [key for key in self.answers if not self.flows[key].is_audit]

    def list_training_keys(self) -> list[str]:
        """Return the keys of the labelled flows that a strategy selected, oldest first."""
        return [key for key in self.list_query_keys() if self.answers[key] != "skip"]


def get_labels_path(workspace: Workspace) -> Path:
    """Return the file that holds the labels of `workspace`."""
    return workspace.root / "labels" / "labels.json"


def read_labels(workspace: Workspace) -> Labels:
    """Return the labels of `workspace`, which may have none yet."""
    if not (path := get_labels_path(workspace)).exists():
        return Labels()
    try:
        return Labels.model_validate_json(path.read_bytes())
    except ValidationError as error:
        raise InputError(
            f"{path} is damaged, or from a newer tanbench: {format_validation_error(error, Labels)[:300]}\n"
            f"It is unchanged. The version before the last change is {_get_backup_path(path)}."
        ) from None


@contextmanager
def edit_labels(workspace: Workspace) -> Iterator[Labels]:
    """Yield the labels of `workspace` under a lock, and save them atomically if the block succeeds."""
    from filelock import FileLock

    path = get_labels_path(workspace)
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_name("lock")):
        labels = read_labels(workspace)
        previous = labels.model_dump_json(indent=1)
        yield labels
        if (current := labels.model_dump_json(indent=1)) != previous:
            for destination, text in ((_get_backup_path(path), previous), (path, current)):
                with atomic_path(destination) as temporary_path:
                    temporary_path.write_text(text, encoding="utf-8")


def _get_backup_path(path: Path) -> Path:
    return path.with_suffix(".previous.json")
