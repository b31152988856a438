"""What a plugin declares. Its functions import heavy libraries only when they are called."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict

from tanbench.api.contexts import Adaptation, Evidence, Training
from tanbench.api.data import Batch, ByteLayer, Fields, FilePreview, Floats, Samples, Source, TableKind
from tanbench.api.models import Checkpoint, Model, Trained, Transform

Kind = Literal["dataset", "mapper", "classifier", "adapter", "selector", "scenario", "metric", "strategy"]

#: probabilities: the score is the log-odds of attack.   weights: takes `Training.weights`.
#: continue: takes `Training.start`.                     embedding: trains in the shared torch loop.
#: one-class: can learn from benign rows alone.          cuda: can train on a GPU.
#: threads: gives the same result on any number of them.
Ability = Literal[
    "probabilities", "weights", "continue", "embedding", "one-class", "cuda", "threads", "multiclass"
]

#: The most that a plugin can access of the target.
Sight = Literal["nothing", "unlabelled", "budget"]


class Params(BaseModel):
    """Base of a plugin's parameters. Unknown keys, wrong types and non-finite numbers are refused."""

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False, defer_build=True)


@dataclass(frozen=True, kw_only=True)
class Spec:
    """The fields of every kind of plugin."""

    kind: ClassVar[Kind]
    name: str
    summary: str = ""
    params: type[Params] = Params
    version: str = "1"
    citation: str = ""
    #: Files or directories that its code reads, or a function of its parameters that lists them.
    data_files: Sequence[str | Path] | Callable[[Any], Iterable[str | Path]] = ()

    def list_data_files(self, params: Any) -> list[Path]:
        """Return its `data_files` for `params`."""
        declared = self.data_files(params) if callable(self.data_files) else self.data_files
        return list(map(Path, [declared] if isinstance(declared, str | Path) else declared))


@dataclass(frozen=True)
class Download:
    """A file with a direct address."""

    url: str
    file: str
    sha256: str | None = None


@dataclass(frozen=True, kw_only=True)
class DatasetSpec(Spec):
    """Reads files, or generates data, as batches of a canonical table."""

    kind: ClassVar[Kind] = "dataset"
    table: TableKind
    read: Callable[[Any, Source], Iterable[Batch]]
    #: The file suffixes read from a directory, before any compression suffix. None means generated data.
    suffixes: Sequence[str] | None = (".csv", ".tsv", ".parquet", ".jsonl", ".ndjson", ".json")
    #: Other files that `read` opens, relative to the data directory. A change to one is then noticed.
    side_files: Callable[[Any], Iterable[str]] | None = None
    byte_layer: ByteLayer | None = None
    #: The recording that the data derives from. Two exports of one recording share it.
    origin: str = ""
    #: Where to get it. Blank for a format reader, which reads users' own files.
    address: str = ""
    terms: str = ""
    #: Rows in the published set, by edition. The key "" is for a set without editions.
    published_rows: Mapping[str, int] = field(default_factory=dict)
    downloads: Sequence[Download] = ()
    #: For generated data: the parameters with which it stands in for a study's n-th dataset.
    stand_in: Callable[[int], Mapping[str, Any]] | None = None
    #: True if each record counts one direction of a flow. `Batch.one_directional` sets it per file.
    one_directional: bool = False
    #: Returns whether a file is in this plugin's format, for `tanbench data inspect PATH`.
    recognizes: Callable[[FilePreview], bool] | None = None

    @property
    def synthetic(self) -> bool:
        """Whether the data is generated."""
        return self.suffixes is None


@dataclass(frozen=True, kw_only=True)
class MapperSpec(Spec):
    """Converts a canonical table to features."""

    kind: ClassVar[Kind] = "mapper"
    table: TableKind
    map: Callable[[Any, Fields], Samples]
    #: The optional fields that it reads, given its parameters.
    needs: Callable[[Any], Collection[str]] | None = None
    #: What to tell a user whose dataset lacks one. `{fields}` becomes the list.
    remedy: str = ""
    #: True: it is given one whole capture at a time. False: any consecutive rows.
    whole_captures: bool = False
    #: The unit of each feature, for model cards and diagnoses.
    units: Mapping[str, str] = field(default_factory=dict)
    #: The features whose values are codes, such as ports. A diagnosis never averages them.
    categorical: Collection[str] = field(default=(), metadata={"in_cache_key": False})
    #: For a feature that is a ratio, the feature that it is divided by. A diagnosis counts the zeros.
    denominators: Mapping[str, str] = field(default_factory=dict, metadata={"in_cache_key": False})


@dataclass(frozen=True, kw_only=True)
class ClassifierSpec(Spec):
    """Trains a model that scores rows."""

    kind: ClassVar[Kind] = "classifier"
    fit: Callable[[Any, Training], Trained]
    abilities: Collection[Ability] = ()
    encoder: Callable[[Any, int], Any] | None = None
    #: True if `fit` always gives one model. Selectors then share whatever refines it.
    one_checkpoint: bool = False
    #: False for a baseline that gives every row the same score by design.
    ranks: bool = True
    #: Rough microseconds per training row, given the parameters. It only orders the work.
    cost: Callable[[Any], float] | None = None
    #: Rough peak bytes per training row. It only limits how many fits run at once.
    memory: int = 400


@dataclass(frozen=True, kw_only=True)
class AdapterSpec(Spec):
    """Stages run in the order below. `train` replaces reweighting, the penalty and the plain fit."""

    kind: ClassVar[Kind] = "adapter"
    transform: Callable[[Any, Adaptation], Transform] | None = None
    reweight: Callable[[Any, Adaptation], Floats] | None = None
    #: Makes a `tanbench.neural.Penalty` from the parameters and the width of the embedding.
    penalty: Callable[[Any, int], Any] | None = None
    train: Callable[[Any, Adaptation], Trained] | None = None
    #: Gets the model that the selector chose, and returns the final one.
    refine: Callable[[Any, Adaptation, Model], Model | Checkpoint] | None = None
    sees: Sight = "unlabelled"
    uses_source: bool = True
    #: Takes its parameters, and returns entries of the classifiers that it trains besides the method's.
    other_classifiers: Callable[[Any], Sequence[str | Mapping[str, Any]]] | None = None
    #: True if its source also has the families that a task excludes. Its track is then `labelled-target`.
    sees_excluded_families: bool = False
    #: Tasks that train on fewer datasets than this are left out.
    min_sources: int = 1
    #: Abilities it needs of the classifier, beyond those that its stages imply.
    needs: Collection[Ability] = ()
    #: What it records at every checkpoint, for selectors.
    records: Collection[str] = ()
    #: False for a method that looks at the target but is meant to leave the model as it is.
    adapts: bool = True
    #: True for the baseline that other adapters with labels (or without) are tested against.
    control: bool = False
    #: Takes its parameters and the classifier's, and raises `InputError` if they cannot work together.
    validate: Callable[[Any, Any], None] | None = None

    @property
    def required(self) -> set[Ability]:
        """The abilities that it needs of the classifier."""
        stages: dict[Ability, object] = {"weights": self.reweight, "embedding": self.penalty}
        return {*self.needs, *(ability for ability, stage in stages.items() if stage)}

    @property
    def changes_training(self) -> bool:
        """Whether it has a stage before `refine`."""
        return any((self.transform, self.reweight, self.penalty, self.train))


@dataclass(frozen=True, kw_only=True)
class SelectorSpec(Spec):
    """Selects a checkpoint without target labels."""

    kind: ClassVar[Kind] = "selector"
    #: Returns an index into `Evidence.checkpoints`.
    choose: Callable[[Any, Evidence], int]
    sees: Literal["nothing", "unlabelled"] = "nothing"
    needs: Collection[Ability] = ()
    #: What the adapter must record at every checkpoint.
    needs_records: Collection[str] = ()
    #: True for the baseline that other selectors are tested against.
    control: bool = False
