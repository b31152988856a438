"""The keys of a suite file."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, model_validator

from tanbench.api import Params, Split, require_distinct, suggest
from tanbench.protocol.scaling import Scaling
from tanbench.protocol.steps import SelectFrom
from tanbench.protocol.thresholds import Threshold

MAX_SEEDS = 100_000
DEFAULT_EQUIVALENCE_MARGIN = 0.01


def _validate_name(text: str) -> str:
    if not text.strip() or not text.isprintable() or len(text) > 200:
        raise ValueError("a name is 1 to 200 printable characters")
    return text


def _expand_seed_range(value: Any) -> Any:
    match value:
        case {"first": int(first), "count": int(count), **rest} if not rest:
            if not 1 <= count <= MAX_SEEDS:
                raise ValueError(f"count must be from 1 to {MAX_SEEDS:,}")
            return list(range(first, first + count))
        case list():
            return value
    raise ValueError("write a list such as [2024, 2025], or { first = 2024, count = 20 }")


def _wrap_in_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


Name = Annotated[str, AfterValidator(_validate_name)]
DisplayOrder = Annotated[int, Field(gt=-(2**53), lt=2**53)]
Names = Annotated[list[Name], Field(min_length=1), AfterValidator(require_distinct)]
Grid = dict[str, Annotated[list[Any], Field(min_length=1), AfterValidator(require_distinct)]]


class PluginEntry(Params):
    """A plugin in a list. Its other keys are the plugin's parameters."""

    model_config = ConfigDict(extra="allow")

    name: str
    label: Name | None = None
    sweep: Grid = Field(default_factory=dict)
    search: Grid = Field(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _parse_name(cls, value: Any) -> Any:
        if not isinstance(value, str | dict):
            raise ValueError('write a name, or a table such as { name = "mlp", epochs = 10 }')
        return {"name": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _check_keys(self) -> Self:
        require_distinct([*(self.model_extra or ()), *self.sweep, *self.search])
        if "/" in (self.label or ""):
            raise ValueError('a label may not hold "/", which separates the parts of a method\'s name')
        return self


Entries = Annotated[list[PluginEntry] | None, Field(min_length=1)]


class ScenarioTable(Params):
    """A `[[study.scenario]]` table. Its other keys are the parameters of the scenario plugin `kind`."""

    model_config = ConfigDict(extra="allow")

    kind: str
    #: The study's datasets that take part. By default, all.
    datasets: Names | None = None
    split: Split | None = None
    classifiers: Entries = None
    adapters: Entries = None
    selectors: Entries = None
    strategies: Entries = None


class StudyTable(Params):
    """A `[[study]]` table."""

    name: Name
    #: The study's heading on the site.
    title: Name | None = None
    #: The site lists lower values first. By default, the suite's.
    order: DisplayOrder | None = None
    description: str = ""
    datasets: Names
    labels: Literal["binary", "family"] = "binary"
    #: Several are ranked against the first.
    mapper: Annotated[list[PluginEntry], Field(min_length=1), BeforeValidator(_wrap_in_list)]
    seeds: Annotated[
        list[Annotated[int, Field(ge=0, lt=2**53)]],
        Field(min_length=1, max_length=MAX_SEEDS),
        BeforeValidator(_expand_seed_range),
        AfterValidator(require_distinct),
    ] = Field([2024])
    classifiers: Entries = None
    adapters: Entries = None
    selectors: Entries = None
    select_from: SelectFrom = "adapted"
    threshold: Threshold = Field(default_factory=Threshold)
    scaling: Scaling = "standard"
    split: Split = Field(default_factory=Split)
    metrics: Entries = None
    equivalence_margin: float = Field(DEFAULT_EQUIVALENCE_MARGIN, ge=0)
    oracle: bool = False
    scenario: list[ScenarioTable] = Field(min_length=1)

    @model_validator(mode="after")
    def _check_scenarios(self) -> Self:
        for number, scenario in enumerate(self.scenario, 1):
            for name in scenario.datasets or ():
                if name not in self.datasets:
                    advice = suggest(name, self.datasets).rstrip(".")
                    raise ValueError(
                        f"scenario[{number}]: {name!r} is not among the study's datasets. {advice}"
                    )
            if not (scenario.classifiers or self.classifiers):
                raise ValueError('classifiers is required, such as classifiers = ["xgboost"]')
        return self


class SuiteFile(Params):
    """The top level of a suite."""

    name: Name | None = None
    #: The default `order` of its studies.
    order: DisplayOrder | None = None
    description: str = ""
    datasets: dict[Name, dict[str, Any]] = Field(default_factory=dict)
    study: list[StudyTable] = Field(default_factory=list)

    @model_validator(mode="after")
    def _check_study_names(self) -> Self:
        require_distinct([f"study {study.name}" for study in self.study])
        return self
