"""Reads a suite from a file or a dict."""

import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

import numpy as np
from pydantic import ValidationError

from tanbench.api import InputError, suggest
from tanbench.data.datasets import Dataset
from tanbench.registry import Registry, format_validation_error
from tanbench.suite.entries import prefix_errors
from tanbench.suite.schema import MAX_SEEDS, SuiteFile
from tanbench.suite.studies import Study, check_cell_count, resolve_study
from tanbench.utils.hashing import hash_values

MAX_BYTES = 1_000_000
#: The name of a suite that is given as a dict without one.
_UNNAMED_SUITE = "python"


@dataclass(frozen=True)
class Suite:
    """A validated suite, with the studies that were selected."""

    name: str
    #: None for a dict.
    path: Path | None
    #: Equal for two suites that declare the same.
    content_hash: str
    datasets: dict[str, Dataset]
    studies: list[Study]
    #: The names of all its studies. None for an unnamed dict, which is no complete list of anything.
    study_names: list[str] | None
    #: The default display order of its studies.
    order: int | None

    @property
    def location(self) -> str:
        """Names it in messages."""
        return str(self.path or "the suite")


def list_bundled_suites() -> dict[str, Path]:
    """Return the file of each bundled suite, by name."""
    package = Path(__file__).parent.parent
    # A wheel has them inside the package, and a checkout beside it.
    directory = package / "suites" if (package / "suites").is_dir() else package.parent / "suites"
    return {path.stem: path for path in sorted(directory.glob("*.toml"))}


def read_suite(suite: str | Path | Mapping[str, Any]) -> tuple[Path | None, dict[str, Any]]:
    """Return the file and the content of `suite`: a path, a bundled suite's name, or the content itself."""
    if isinstance(suite, Mapping):
        return None, dict(suite)
    path = Path(suite) if Path(suite).is_file() else list_bundled_suites().get(str(suite))
    if path is None:
        raise InputError(
            f"{suite}: no such suite file or bundled suite. {suggest(str(suite), list_bundled_suites())}"
        )
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path}: a suite file may have at most {MAX_BYTES:,} bytes.")
    try:
        return path, tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"{path}: it is not UTF-8 text. Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path}: it is not valid TOML: {error}.") from None


def load_suite(
    suite: str | Path | Mapping[str, Any],
    registry: Registry,
    studies: Sequence[str] = (),
    seeds: int | None = None,
    dataset_overrides: Mapping[str, Mapping[str, Any]] | None = None,
) -> Suite:
    """Validate `suite`, as `read_suite` takes it, and look up its plugins in `registry`.

    `studies` selects some of its studies, and `seeds` that many seeds of each. `dataset_overrides` replace
    the tables of those names under `datasets`.
    """
    path, content = read_suite(suite)
    with prefix_errors(path or "the suite"):
        if dataset_overrides:
            content["datasets"] = {**content.get("datasets", {}), **dataset_overrides}
        content = _convert_to_toml_types(content)
        try:
            file = SuiteFile.model_validate(content)
        except ValidationError as error:
            raise InputError(format_validation_error(error, SuiteFile)) from None
        names = [study.name for study in file.study]
        for name in studies:
            if name not in names:
                raise InputError(f"no study is named {name!r}. {suggest(name, names)}")
        datasets = {}
        for name, table in file.datasets.items():
            with prefix_errors(f"datasets.{name}"):
                datasets[name] = Dataset.define(name, table, registry)
        selected: list[Study] = []
        for study in file.study:
            if study.name in studies or not studies:
                with prefix_errors(f"study {study.name!r}"):
                    selected.append(
                        resolve_study(study, datasets, registry, _select_seeds(study.seeds, seeds))
                    )
    name = file.name or (path.stem if path else _UNNAMED_SUITE)
    study_names = names if path or file.name else None
    return Suite(name, path, hash_values(content), datasets, selected, study_names, file.order)


def _convert_to_toml_types(value: Any) -> Any:
    """Replace the tuples, paths and NumPy values that a suite written in Python may hold."""
    match value:
        case Mapping():
            return {key: _convert_to_toml_types(item) for key, item in value.items()}
        case list() | tuple():
            return list(map(_convert_to_toml_types, value))
        case range() if len(value) <= MAX_SEEDS:
            return list(value)
        case np.ndarray() | np.generic():
            return value.tolist()
        case PurePath():
            return str(value)
    return value


def _select_seeds(seeds: list[int], count: int | None) -> list[int]:
    """Return the first `count` of `seeds`, continuing from the largest if there are fewer."""
    if count is None:
        return seeds
    check_cell_count(count, "--seeds")
    if count < 1:
        raise InputError(f"--seeds must be 1 or more, not {count}.")
    return [*seeds[:count], *range(max(seeds) + 1, max(seeds) + 1 + count - len(seeds))]
