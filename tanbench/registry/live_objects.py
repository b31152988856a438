"""Fingerprints a spec that has no source file, such as one defined in a notebook."""

import dataclasses
import dis
import hashlib
import sys
from collections.abc import Iterator
from functools import cache, cached_property, partial
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
from pydantic import BaseModel

from tanbench.api import InputError, Spec
from tanbench.registry.fingerprints import CodeFingerprint, compute_code_fingerprint
from tanbench.utils.hashing import compute_cache_key

_METHOD_TYPES = (FunctionType, staticmethod, classmethod, property, cached_property)
_CACHED_FUNCTION_TYPE = type(cache(print))


def compute_object_fingerprint(spec: Spec) -> CodeFingerprint:
    """Fingerprint the bytecode of `spec`'s functions, and the values and modules that they refer to."""
    describer = _Describer()
    try:
        description = describer.describe(spec)
    except (TypeError, ValueError, RuntimeError, cloudpickle.pickle.PicklingError) as error:
        raise InputError(
            f"the {spec.kind} {spec.name!r} cannot be sent to a worker process: {error}"
        ) from None
    imported = compute_code_fingerprint([], imports=sorted(describer.modules))
    return dataclasses.replace(imported, digest=compute_cache_key(description, imported.digest))


class _Describer:
    """Converts objects to JSON without file names, line numbers or memory addresses."""

    def __init__(self) -> None:
        self.modules: set[str] = set()
        self._active: list[int] = []

    def describe(self, value: Any) -> Any:
        if value is None or isinstance(value, str | int | float):
            return repr(value)
        if id(value) in self._active:
            return ["cycle", self._active.index(id(value))]
        self._active.append(id(value))
        try:
            return self._describe_object(value)
        finally:
            self._active.pop()

    def _describe_object(self, value: Any) -> Any:
        match value:
            case ModuleType():
                self.modules.add(value.__name__)
                return value.__name__
            case list() | tuple():
                return list(map(self.describe, value))
            case set() | frozenset():
                return sorted(map(self.describe, value), key=repr)
            case dict():
                return self.describe(list(value.items()))
            case partial():
                return self.describe([value.func, value.args, value.keywords])
            case staticmethod() | classmethod():
                return self.describe(value.__func__)
            case property():
                return self.describe(value.fget)
            case cached_property():
                return self.describe(value.func)
            case CodeType():
                self.modules.update(_find_imports(value))
                return [value.co_code.hex(), value.co_names, self.describe(value.co_consts)]
            case FunctionType() | type() if _is_importable(value):
                self.modules.add(value.__module__)
                return [value.__module__, value.__qualname__]
            case _CACHED_FUNCTION_TYPE() if not _is_importable(value):
                raise TypeError(
                    f"{value.__name__} cannot be pickled with functools.cache. Remove the decorator."
                )
            case FunctionType():
                names = sorted(set(_find_names(value.__code__)) & value.__globals__.keys())
                closure = [cell.cell_contents for cell in value.__closure__ or ()]
                referenced = {name: value.__globals__[name] for name in names}
                return self.describe(
                    [value.__code__, value.__defaults__, value.__kwdefaults__, closure, referenced]
                )
            case type():
                # A pydantic model's fields enter the cache key as parameters.
                is_model = issubclass(value, BaseModel)
                class_variables = getattr(value, "__class_vars__", ())
                members = {
                    name: member
                    for name, member in vars(value).items()
                    if isinstance(member, _METHOD_TYPES)
                    or name in class_variables
                    or not (is_model or name.startswith(("__", "_abc_")))
                }
                members.pop("__annotate_func__", None)
                return self.describe([value.__bases__, members])
        if isinstance(value, Spec):
            omitted = [
                item.name for item in dataclasses.fields(value) if not item.metadata.get("in_cache_key", True)
            ]
            return self.describe(
                [type(value), {name: item for name, item in vars(value).items() if name not in omitted}]
            )
        if hasattr(value, "__dict__") and not _is_importable(type(value)):
            return self.describe([type(value), vars(value)])
        self.modules.add(type(value).__module__)
        return hashlib.sha256(cloudpickle.dumps(value)).hexdigest()


def _is_importable(value: Any) -> bool:
    """Return whether the function or class `value` is pickled by its name."""
    module = sys.modules.get(value.__module__)
    if module is None or value.__module__ == "__main__":
        return False
    return value.__module__ == "builtins" or getattr(module, value.__qualname__, None) is value


def _find_names(code: CodeType) -> Iterator[str]:
    yield from (
        item.argval for item in dis.get_instructions(code) if item.opname in ("LOAD_GLOBAL", "LOAD_NAME")
    )
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _find_names(constant)


def _find_imports(code: CodeType) -> Iterator[str]:
    module = ""
    for instruction in dis.get_instructions(code):
        if instruction.opname == "IMPORT_NAME":
            yield (module := instruction.argval)
        elif instruction.opname == "IMPORT_FROM":
            yield f"{module}.{instruction.argval}"
