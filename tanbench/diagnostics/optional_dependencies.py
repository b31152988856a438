"""Access to the optional explanation libraries."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from tanbench.diagnostics.results import PanelUnavailableError

#: Distribution names by module name.
_PACKAGES = {"shap": "shap", "lime": "lime", "umap": "umap-learn"}


def list_installed_modules() -> list[str]:
    """Return the names of the optional modules that are installed."""
    return [module for module in _PACKAGES if find_spec(module)]


@contextmanager
def use_optional_module(module: str) -> Iterator[None]:
    """Provide a context for importing and using `module`. Raise `PanelUnavailableError` if it is missing."""
    if module not in list_installed_modules():
        raise PanelUnavailableError(f"This needs {_PACKAGES[module]}: pip install 'tanbench[explain]'.")
    from tqdm import tqdm

    # All three libraries use tqdm. Its default lock is a semaphore, which a killed worker would leak.
    tqdm.set_lock(threading.RLock())
    with warnings.catch_warnings(), _disable_jit():
        warnings.simplefilter("ignore")
        yield


@contextmanager
def _disable_jit() -> Iterator[None]:
    """Disable numba: compiling UMAP takes over 30 s, far longer than interpreting it on a small sample."""
    if not find_spec("numba"):
        yield
        return
    from unittest.mock import patch

    with patch("numba.config.DISABLE_JIT", new=True):
        yield
