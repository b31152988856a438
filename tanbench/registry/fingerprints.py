"""The code behind a plugin: its source files and library versions, located without importing them."""

import ast
import hashlib
import json
import pkgutil
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib import invalidate_caches, metadata
from importlib.machinery import PathFinder
from importlib.util import cache_from_source, find_spec, resolve_name
from pathlib import Path

from tanbench.api import InputError
from tanbench.utils.hashing import compute_cache_key

_DISTRIBUTIONS = {"sklearn": "scikit-learn"}
#: Their code is versioned by declaration, so only the libraries that they import enter a fingerprint.
_FIRST_PARTY_PACKAGES = ("tanbench", "tanbench_builtin")
#: Of the libraries that first-party code imports, those that can change a result.
_NUMERICAL_LIBRARIES = ("lightgbm", "nfstream", "numpy", "scipy", "sklearn", "torch", "xgboost")
#: First-party modules that count as libraries. Raise a version when the module's results change.
_MODULE_VERSIONS = {"tanbench.neural.model": "3"}
#: Stands for every module of the importing package, where a name is computed at run time.
_DYNAMIC_IMPORT = "*"


@dataclass(frozen=True)
class CodeFingerprint:
    """What a set of modules runs."""

    #: Of the syntax trees of the user's modules. Comments and layout do not affect it.
    digest: str
    #: Of every source file, tanbench's too. It is provenance, and enters no cache key.
    source_hash: str
    #: Versions of the installed libraries that the code imports.
    libraries: Mapping[str, str]
    #: The modules of those libraries that it imports.
    library_modules: tuple[str, ...]


@dataclass(frozen=True)
class _ParsedModule:
    code_hash: str
    imports: list[str]
    changes_import_path: bool


#: The user's modules that this process has fingerprinted, each with its file and that file's signature.
_user_modules: dict[str, tuple[Path, tuple[int, int]]] = {}


def compute_code_fingerprint(modules: Iterable[str], imports: Iterable[str] = ()) -> CodeFingerprint:
    """Fingerprint `modules` and all that they import: users' code by its source, libraries by version.

    `imports` count as further imports of `modules`. Raises `InputError` if a module cannot be located.
    """
    roots = list(modules)
    source_packages = {*_FIRST_PARTY_PACKAGES, *(name.partition(".")[0] for name in roots)}
    pending = [(name, False) for name in (*roots, *imports) if name != "__main__"]
    hashes: dict[str, str] = {}
    libraries: dict[str, str] = {}
    library_modules = set()
    while pending:
        name, imported_by_first_party = pending.pop()
        package = name.partition(".")[0]
        if name in hashes or package in sys.stdlib_module_names or name == "tanbench":
            continue
        is_first_party = package in _FIRST_PARTY_PACKAGES
        if imported_by_first_party and not is_first_party and package not in _NUMERICAL_LIBRARIES:
            continue
        if package not in source_packages and (version := _get_library_version(package)):
            libraries[_DISTRIBUTIONS.get(package, package)] = version
            library_modules.add(name)
        elif path := (_locate_first_party_module if is_first_party else _locate_module)(name):
            parsed = _parse_module(name, path, _get_file_signature(path))
            hashes[name] = parsed.code_hash
            if name in _MODULE_VERSIONS:
                libraries[name] = _MODULE_VERSIONS[name]
            children = [module for module in parsed.imports if module != _DYNAMIC_IMPORT]
            if not is_first_party:
                _user_modules.setdefault(name, (path, _get_file_signature(path)))
                children += _list_implicit_imports(name, path, parsed)
                _discard_stale_bytecode(path)
            pending += [(module, is_first_party) for module in children]
        elif name in roots:
            raise InputError(
                f"cannot locate the source of the module {name!r}, so its edits cannot be tracked."
            )
    user_hashes = [
        value for name, value in hashes.items() if name.partition(".")[0] not in _FIRST_PARTY_PACKAGES
    ]
    return CodeFingerprint(
        compute_cache_key(sorted(user_hashes)),
        compute_cache_key(sorted(hashes.values())),
        dict(sorted(libraries.items())),
        tuple(sorted(library_modules)),
    )


def unload_edited_modules() -> None:
    """Unload the user's modules if one has been edited, so that this process runs the code that it hashes."""
    if all(path.exists() and _get_file_signature(path) == known for path, known in _user_modules.values()):
        return
    for name, (path, _) in _user_modules.items():
        sys.modules.pop(name, None)
        _discard_stale_bytecode(path)
    _user_modules.clear()
    invalidate_caches()


def _discard_stale_bytecode(path: Path) -> None:
    """Delete bytecode older than `path`: Python misses an edit of equal size within the same second."""
    with suppress(OSError):
        bytecode = Path(cache_from_source(path))
        if bytecode.stat().st_ctime_ns < path.stat().st_ctime_ns:
            bytecode.unlink()


def _get_file_signature(path: Path) -> tuple[int, int]:
    stat = path.stat()
    return stat.st_ctime_ns, stat.st_size


def _list_implicit_imports(name: str, path: Path, parsed: _ParsedModule) -> list[str]:
    """Return the modules that the module `name` runs without naming them."""
    parent = name.rpartition(".")[0]
    modules = [parent] if parent else []
    if _DYNAMIC_IMPORT in parsed.imports:
        package = name if path.stem == "__init__" else parent
        modules += [info.name for info in pkgutil.iter_modules([str(path.parent)], package and f"{package}.")]
    if parsed.changes_import_path:
        for package in {module.partition(".")[0] for module in parsed.imports} - {_DYNAMIC_IMPORT}:
            if (
                package not in sys.modules
                and package not in sys.stdlib_module_names
                and not find_spec(package)
            ):
                raise InputError(
                    f"{path} imports {package!r}, which cannot be located, so its edits cannot be tracked. "
                    "Install it, or change sys.path at the top of the file."
                )
    return modules


@cache
def _get_library_version(package: str) -> str | None:
    """Return the version of `package` if it is a release. None means that it is the user's code."""
    path = _locate_module(package)
    if (
        path
        and package not in _NUMERICAL_LIBRARIES
        and not any(part.endswith("-packages") for part in path.parts)
    ):
        return None
    name = _DISTRIBUTIONS.get(package, package)
    distribution = next(iter(metadata.distributions(name=name)), None)
    if distribution is None and (providers := _get_providers().get(package)):
        distribution = metadata.distribution(providers[0])
    if distribution is None:
        return None
    # An install from a directory or a repository can change while its version stays the same.
    origin = json.loads(distribution.read_text("direct_url.json") or "{}")
    is_local = "dir_info" in origin or "vcs_info" in origin
    return None if is_local and package not in _NUMERICAL_LIBRARIES else distribution.version


_get_providers = cache(metadata.packages_distributions)


def _locate_module(name: str) -> Path | None:
    package, *submodules = name.split(".")
    if not package.isidentifier():
        return None
    spec = getattr(sys.modules[package], "__spec__", None) if package in sys.modules else find_spec(package)
    for submodule in submodules:
        if spec is None or not spec.submodule_search_locations:
            return None
        spec = PathFinder.find_spec(submodule, list(spec.submodule_search_locations))
    return Path(spec.origin) if spec and spec.has_location and spec.origin else None


#: Every plugin imports the same few hundred names of `tanbench.api`, and those files do not move.
_locate_first_party_module = cache(_locate_module)


@cache
def _parse_module(name: str, path: Path, _file_signature: tuple[int, int]) -> _ParsedModule:
    content = path.read_bytes()
    if path.suffix != ".py":
        return _ParsedModule(hashlib.sha256(content).hexdigest(), [], changes_import_path=False)
    try:
        tree = ast.parse(content)
    except SyntaxError as error:
        raise InputError(f"{path}, line {error.lineno}: {error.msg}.") from None
    imports = list(_find_imports(tree.body, name if path.stem == "__init__" else name.rpartition(".")[0]))
    if name.partition(".")[0] in _FIRST_PARTY_PACKAGES:
        return _ParsedModule(hashlib.sha256(content).hexdigest(), imports, changes_import_path=False)
    code = ast.unparse(tree)
    imports += _find_dynamic_imports(tree)
    return _ParsedModule(compute_cache_key(code), imports, changes_import_path="sys.path." in code)


def _find_imports(statements: Iterable[ast.AST], package: str) -> Iterator[str]:
    for node in statements:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield module
            # Each imported name may be a submodule.
            yield from (f"{module}.{alias.name}" for alias in node.names if alias.name != "*")
        elif isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING"):
            yield from _find_imports(node.orelse, package)
        else:
            for block in ("body", "orelse", "finalbody", "handlers", "cases"):
                yield from _find_imports(getattr(node, block, ()), package)


def _find_dynamic_imports(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and ast.unparse(node.func).endswith(("import_module", "__import__")):
            match node.args:
                case [ast.Constant(value=str(name)), *_] if not name.startswith("."):
                    yield name
                case _:
                    yield _DYNAMIC_IMPORT
