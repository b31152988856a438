"""What is stored. These types define the tables, the files in the inbox, and the lines of an export.

Changing one changes the format: raise `FORMAT`, and extend `migrations.py`.
"""

import json
from collections.abc import Iterable
from typing import Annotated, Any, Literal, NotRequired, Required, TypedDict

from pydantic import Field

from tanbench.protocol.methods import Track
from tanbench.protocol.outcomes import Count, Key, Measures
from tanbench.utils.hashing import hash_values

FORMAT = 3
#: Text that holds JSON.
Json = str


class MetricDefinition(TypedDict):
    """A plugin metric of a study. Reports use this, so that they need no plugin."""

    label: str
    #: Of the plugin's code and parameters.
    config: Key
    parameters: Json
    title: str
    greater_is_better: bool
    #: None where it is unbounded.
    low: NotRequired[float | None]
    high: NotRequired[float | None]


class StudyRecord(TypedDict):
    """A study, as its suite declared it."""

    key: Key
    suite: str
    study: str
    description: str
    #: The labels of the headline metrics.
    metrics: list[str]
    #: The suite file's name, without its directory.
    file: str
    plugin_metrics: list[MetricDefinition]
    equivalence_margin: Annotated[float, Field(ge=0)]
    title: NotRequired[str | None]
    #: The site lists lower values first, and studies without one last.
    display_order: NotRequired[Annotated[int, Field(gt=-(2**53), lt=2**53)] | None]
    index_in_suite: NotRequired[Count | None]


class PluginRecord(TypedDict):
    """A plugin that a study uses."""

    key: Key
    kind: str
    name: str
    version: str
    package: str
    summary: str
    citation: str


class DatasetRecord(TypedDict, total=False):
    """A dataset, as read and mapped."""

    key: Required[Key]
    name: Required[str]
    #: Of the samples. Tasks on equal samples can be ranked together.
    identity: Required[Key]
    plugin: Required[str]
    parameters: Required[Json]
    mapper: Required[str]
    mapper_parameters: Required[Json]
    fingerprint: Required[Key]
    edition: str | None
    rows_read: Required[Count]
    rows_kept: Required[Count]
    attacks: Count | None
    published_rows: Count | None
    dropped: Required[Json]
    repaired: Required[Json]
    available_samples: Required[Count]
    available_attack_samples: Count | None
    samples: Required[Count]
    attack_samples: Count | None
    captures: Required[Count]
    days: float | None
    byte_layer: str | None
    recording: str | None
    synthetic: Required[bool]
    assume_benign: Required[bool]
    address: Required[str]
    terms: Required[str]
    citation: Required[str]
    #: Never exported: the keys of `[datasets.x]`, and the samples' directory in the workspace.
    definition: Json | None
    folder: str | None
    #: From `[datasets.x.about]`.
    publisher: str | None
    subset: str | None
    known_faults: list[str] | None


class TaskRecord(TypedDict, total=False):
    """A task of a study."""

    key: Required[Key]
    #: Of the scenario, the samples and the splits, whichever study they are in.
    identity: Required[Key]
    suite: Required[str]
    study: Required[str]
    scenario: Required[str]
    source: str | None
    target: Required[str]
    fold: str | None
    budget: float | None
    budget_unit: Literal["share", "rows_per_class", "labels"] | None
    split: Required[str]
    setting: Required[str]
    mapper: Required[str]
    #: The first of a study's several mappers, if it has the same rows. `identity` is then that of its task.
    baseline_mapper: str | None
    #: The sources' keys, then the target's.
    datasets: Required[list[Key]]
    synthetic: Required[bool]
    assume_benign: Required[bool]
    caveats: Required[list[str]]
    #: Its `TaskDefinition`.
    recipe: Required[Json]
    #: From the scenario's spec.
    in_domain: Required[bool]
    pooled: Required[bool]
    fold_kind: str | None
    scenario_order: Required[Annotated[int, Field(gt=-(2**53), lt=2**53)]]
    #: True if its data is generated in place of missing data.
    stand_in: Required[bool]


class MethodRecord(TypedDict):
    """A method, with the versions of its code."""

    key: Key
    #: Of the plugins and their parameters, whichever version of the code ran them.
    identity: Key
    method: str
    classifier: str
    adapter: str
    selector: str
    parameters: Json
    scaling: str
    threshold_rule: str
    control_adapter: bool
    control_selector: bool
    #: The most that its adapter sees of the target.
    adapter_sees: Literal["nothing", "unlabelled", "budget"]
    #: Of `identity` and the code. Results are pooled, or replicate each other, only if it is equal.
    variant: Key
    #: The version of each plugin's code, by kind.
    versions: Json
    #: True if its adapter is meant to change the model.
    adapts: NotRequired[bool | None]
    strategy: NotRequired[str | None]
    control_strategy: NotRequired[bool | None]
    #: True if it had a suffix in the workspace that exported it. It then keeps the suffix.
    has_suffix: NotRequired[bool | None]


class CellRecord(TypedDict):
    """A task, a method and a seed, and the evaluation that gives their result."""

    key: Key
    task: Key
    method: Key
    seed: Count
    track: Track
    evaluation: Key


class Epoch(TypedDict, total=False):
    """What was recorded at one checkpoint."""

    epoch: Count | None
    loss: float | None
    penalty: float | None
    source_roc_auc: float | None
    source_average_precision: float | None
    domain_accuracy: float | None
    #: Whatever else the method recorded.
    records: Json | None


class FitRecord(TypedDict, total=False):
    """A completed training."""

    key: Required[Key]
    method: Required[str]
    parameters: Required[Json]
    trained_on: Required[str]
    seed: Required[Count]
    parent: Key | None
    n_train: Required[Count]
    seconds: Required[float]
    peak_memory_mb: Required[float]
    device: Required[str]
    threads: Required[Count]
    versions: Required[Json]
    hardware: Required[str]
    epochs: Required[list[Epoch]]
    #: Of the source files that it ran.
    source_hash: Key | None
    #: The size of its model file, divided by its number of checkpoints.
    model_bytes: Count | None


class EvaluationRecord(Measures, total=False):
    """A completed or failed evaluation."""

    key: Required[Key]
    status: Required[Literal["ok", "failed"]]
    error: str | None
    fits: Required[list[Key]]
    hardware: Required[str]


class MetricValueRecord(TypedDict, total=False):
    """A plugin metric's value on one evaluation."""

    key: Required[Key]
    evaluation: Required[Key]
    #: `MetricDefinition.config`.
    config: Required[Key]
    value: float | None
    #: The value without each block in turn.
    jackknife: Required[list[float | None]]


class Measurement(TypedDict):
    """A number from a diagnosis."""

    panel: str
    measure: str
    #: Where it was taken: features or embedding, source or target, a class, a threshold rule.
    scope: str | None
    #: What it is of: a feature, a capture, a bandwidth.
    subject: str | None
    value: float | None
    samples: Count | None
    uses_target_labels: bool


class Finding(TypedDict):
    """A sentence that opens a diagnosis."""

    finding: str
    uses_target_labels: bool


class DiagnosisRecord(TypedDict):
    """The diagnosis of one cell."""

    #: The cell's key.
    key: Key
    measurements: list[Measurement]
    findings: list[Finding]


#: The kinds that are exported.
RECORDS: dict[str, Any] = {
    "study": StudyRecord,
    "plugin": PluginRecord,
    "dataset": DatasetRecord,
    "task": TaskRecord,
    "method": MethodRecord,
    "fit": FitRecord,
    "evaluation": EvaluationRecord,
    "metric_value": MetricValueRecord,
    "cell": CellRecord,
}
TABLES = RECORDS | {"diagnosis": DiagnosisRecord}
#: A record with the name of its kind.
Line = tuple[str, Any]
_encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode


def to_json_lines(lines: Iterable[Line]) -> str:
    """Return `lines` as JSON Lines. Each line is an object whose only key is the record's kind."""
    return "".join(f'{{"{kind}":{_encode(record)}}}\n' for kind, record in lines)


def compute_method_variant(identity: str, versions: Json, training_version: int, *extra: str) -> str:
    """Return a method's variant from `identity`, the plugins' `versions`, `training_version` and `extra`."""
    return hash_values(identity, sorted(json.loads(versions).items()), training_version, *extra)
