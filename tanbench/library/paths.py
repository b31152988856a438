"""Paths, names and plugins, as a user gives them."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tanbench.api import InputError, Spec
from tanbench.store.location import get_workspace_directory
from tanbench.store.workspace import Workspace

Location = str | os.PathLike[str]
OneOrMany = Location | Sequence[Location] | None
Plugins = Location | Spec | Sequence[Location | Spec] | None


def open_workspace(directory: Location | None) -> Workspace:
    """Return the workspace in `directory`, else in $TANBENCH_WORKSPACE, else in ./results."""
    return Workspace.from_path(get_workspace_directory(directory))


def to_tuple(value: OneOrMany) -> tuple[str, ...]:
    """Return `value`, which is one name or several, as a tuple."""
    return tuple(str(item) for item in ([value] if isinstance(value, str | os.PathLike) else value or ()))


def parse_plugins(plugins: Plugins) -> list[Path | Spec]:
    """Return `plugins`, which is one file or spec object or several, as a list."""
    items: Sequence[Any] = (
        plugins if isinstance(plugins, list | tuple) else [] if plugins is None else [plugins]
    )
    for item in items:
        if not isinstance(item, str | os.PathLike | Spec):
            raise InputError(
                f"plugins: each is a file's path or a spec such as ClassifierSpec, not {type(item).__name__}."
            )
    return [item if isinstance(item, Spec) else Path(item) for item in items]
