"""Dataset definitions, and the discovery of their files."""

import glob
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationError

from tanbench.api import ByteLayer, DataError, DatasetSpec, InputError, Params, Source
from tanbench.readers.discovery import find_files
from tanbench.registry import PluginConfig, Registry, create_plugin_config, format_validation_error

_Text = Annotated[str, Field(min_length=1, max_length=2000)]


class DatasetMetadata(Params):
    """The keys of `[datasets.x.about]`. Reports show them, and no cache key depends on them."""

    publisher: _Text | None = None
    #: These three replace the plugin's.
    address: _Text | None = None
    terms: _Text | None = None
    citation: _Text | None = None
    #: Which part of the published set the files hold. Results are then marked as sampled.
    subset: _Text | None = None
    #: Each becomes a caveat of every task that uses the dataset.
    known_faults: list[_Text] = Field(default_factory=list)


class DatasetOptions(Params):
    """The keys of `[datasets.x]` that every dataset takes. Its other keys go to the plugin."""

    plugin: str | None = None
    path: str | None = Field(None, min_length=1)
    max_rows: int | None = Field(None, ge=1)
    #: The largest fraction of a class that may be dropped as corrupt.
    max_dropped: float = Field(0.05, ge=0, le=1)
    capture_by: Literal["file", "day", "hour"] = "file"
    ignore_labels: bool = False
    assume_benign: bool = False
    byte_layer: ByteLayer | None = None
    origin: str | None = None
    #: Seeds the random streams instead of the dataset's name.
    seed_name: str | None = Field(None, min_length=1)
    #: Excluded from dumps, so that it is no part of the dataset's definition or parameters.
    about: DatasetMetadata = Field(default_factory=DatasetMetadata, exclude=True)


def get_data_directory(data_directory: str | os.PathLike[str] | None) -> Path:
    """Return `data_directory` if set, else $TANBENCH_DATA, else ./data."""
    return Path(data_directory or os.environ.get("TANBENCH_DATA") or "data").expanduser()


def expand_path(directory: Path, path: Path) -> list[Path]:
    """Return `path`, relative to `directory`, if it exists; else the paths that it matches as a glob."""
    if (directory / path).exists():
        return [directory / path]
    return [directory / match for match in glob.glob(str(path), root_dir=directory, recursive=True)]  # noqa: PTH207


class MissingDataError(DataError):
    """The files of a dataset do not exist."""


class PluginError(DataError):
    """A dataset or mapper plugin raised an unexpected exception."""


@dataclass(frozen=True)
class Dataset:
    """A dataset plugin with its parameters and options."""

    name: str
    spec: DatasetSpec
    choice: PluginConfig
    params: Any
    options: DatasetOptions

    @classmethod
    def define(cls, name: str, table: Mapping[str, Any], registry: Registry) -> Dataset:
        """Create the dataset `name` from `table`, the keys of `[datasets.name]`, and `registry`."""
        option_fields = DatasetOptions.model_fields
        try:
            options = DatasetOptions.model_validate(
                {key: table[key] for key in table if key in option_fields}
            )
        except ValidationError as error:
            raise InputError(format_validation_error(error, DatasetOptions)) from None
        plugin = registry.get("dataset", options.plugin or name)
        choice = create_plugin_config(
            plugin, {key: table[key] for key in table if key not in option_fields}, option_fields
        )
        return cls(name, plugin.spec, choice, choice.resolve(registry)[1], options)

    @property
    def definition(self) -> dict[str, Any]:
        """The keys from which `define` recreates this dataset."""
        return self.options.model_dump(exclude_unset=True) | self.params.model_dump(
            mode="json", exclude_unset=True, by_alias=True
        )

    @property
    def seed_name(self) -> str:
        """The name that seeds its random streams."""
        return self.options.seed_name or self.name

    def byte_layer(self, file_byte_layer: str | None) -> str | None:
        """Return the byte layer set in the suite, else `file_byte_layer`, else that of the plugin."""
        return self.options.byte_layer or file_byte_layer or self.spec.byte_layer

    def locate(self, data_directory: Path, path: Path | None = None) -> Source:
        """Return its files in `data_directory`, or at `path`: a file, a directory or a glob."""
        if self.spec.suffixes is None:
            return Source(self.seed_name, (), data_directory)
        relative = Path(self.options.path or self.name).expanduser()
        paths = expand_path(Path(), path) if path else expand_path(data_directory, relative)
        files, skipped = find_files(paths, self.spec.suffixes)
        side_files = {file.resolve() for file in self.list_side_files(data_directory)}
        skipped = {file: reason for file, reason in skipped.items() if Path(file).resolve() not in side_files}
        if not files:
            listing = "".join(f"\nSkipped {file}: {reason}." for file, reason in list(skipped.items())[:10])
            raise MissingDataError(self._format_missing_message(path or data_directory / relative) + listing)
        return Source(self.name, files, data_directory, skipped_files=skipped, is_partial=path is not None)

    def list_side_files(self, data_directory: Path) -> list[Path]:
        """Return the other files in `data_directory` that the plugin opens."""
        names = self.spec.side_files(self.params) if self.spec.side_files else ()
        return [data_directory / name for name in names]

    def _format_missing_message(self, location: Path) -> str:
        text = f"dataset {self.name!r} has no data at {location}."
        if self.spec.downloads:
            return f"{text} Get it with `tanbench data fetch {self.spec.name}`."
        origin = f"Get it from {self.spec.address} and put" if self.spec.address else "Put"
        return f"{text} {origin} its files ({', '.join(self.spec.suffixes or ())}; compressed or not) there."
