"""Compiles loops with numba. `tanbench.api` does not import this module, which imports numba."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numba


def compile_function(signature: str | None = None, **options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Return a decorator like `numba.njit(signature, **options)`, with a disk cache if one is writable."""
    create_decorator = partial(
        numba.njit, signature, nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options
    )

    def decorate(function: Callable[..., Any]) -> Any:
        try:
            return create_decorator(cache=True)(function)
        except RuntimeError, OSError:
            return create_decorator()(function)

    return decorate
