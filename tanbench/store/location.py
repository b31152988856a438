"""Locates the workspace. It imports no library, so that a command can call it before its slow imports."""

import os
from pathlib import Path


def get_workspace_directory(directory: str | os.PathLike[str] | None) -> Path:
    """Return `directory`, else $TANBENCH_WORKSPACE, else ./results."""
    return Path(directory or os.environ.get("TANBENCH_WORKSPACE") or "results").expanduser()
