"""A plugin together with its validated parameters."""

import hashlib
import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from tanbench.api import InputError, Kind, Params, Spec
from tanbench.registry.manager import Plugin, Registry
from tanbench.registry.validation import format_validation_error
from tanbench.utils.hashing import compute_cache_key


@dataclass(frozen=True, slots=True)
class PluginConfig:
    """Plain data, so that it can be sent to a worker."""

    kind: Kind
    name: str
    #: Every parameter, defaults included, as JSON.
    params: str
    #: The declared version. For a user's plugin, it is followed by a hash of the code and data files.
    code: str
    #: Changes with the parameters, with `code`, and with the versions of the plugin's libraries.
    key: str

    def resolve(self, registry: Registry) -> tuple[Any, Any]:
        """Return the plugin's spec in `registry`, and the parameters as its model."""
        spec = registry.get(self.kind, self.name).spec
        return spec, spec.params.model_validate_json(self.params, by_name=True)

    def matches(self, registry: Registry) -> bool:
        """Return whether the plugin in `registry` has the code, data files and libraries in `key`."""
        plugin = registry.get(self.kind, self.name)
        config = _create_config(plugin, self.resolve(registry)[1], self.params)
        return config.include_dependencies(registry).key == self.key

    def list_dependencies(self, registry: Registry) -> list[PluginConfig]:
        """Return the other classifiers in `registry` that it trains, if it is an adapter that lists any."""
        if not getattr(registry.get(self.kind, self.name).spec, "other_classifiers", None):
            return []
        spec, params = self.resolve(registry)
        entries = [
            {"name": item} if isinstance(item, str) else dict(item) for item in spec.other_classifiers(params)
        ]
        return [
            create_plugin_config(registry.get("classifier", str(entry.pop("name", ""))), entry)
            for entry in entries
        ]

    def include_dependencies(self, registry: Registry) -> PluginConfig:
        """Return it with a `code` and a `key` that also change with its dependencies in `registry`."""
        if not (dependencies := self.list_dependencies(registry)):
            return self
        code = "+".join(config.code for config in (self, *dependencies))
        return replace(
            self, code=code, key=compute_cache_key(self.key, [config.key for config in dependencies])
        )


def validate_params(spec: Spec, values: Mapping[str, Any], other_keys: Collection[str] = ()) -> Params:
    """Return `values` as the parameters of `spec`. `other_keys` are suggested for a misspelled key too."""
    try:
        return spec.params.model_validate(values)
    except ValidationError as error:
        raise InputError(format_validation_error(error, spec.params, other_keys)) from None


def resolve_plugin(plugin: Plugin, values: Mapping[str, Any]) -> tuple[Any, Any]:
    """Return the spec of `plugin` and its parameter `values` as a model, without computing a cache key."""
    return plugin.spec, validate_params(plugin.spec, values)


def create_plugin_config(
    plugin: Plugin, values: Mapping[str, Any], other_keys: Collection[str] = ()
) -> PluginConfig:
    """Validate the parameter `values` of `plugin`, as `validate_params` does with `other_keys`."""
    params = validate_params(plugin.spec, values, other_keys)
    return _create_config(plugin, params, json.dumps(params.model_dump(mode="json"), sort_keys=True))


def _create_config(plugin: Plugin, params: Params, text: str) -> PluginConfig:
    spec, code = plugin.spec, plugin.spec.version
    if not plugin.is_builtin:
        code += f"+{compute_cache_key(plugin.code.digest, _hash_data_files(spec, params))}"
    return PluginConfig(
        spec.kind, spec.name, text, code, compute_cache_key(spec.name, code, text, plugin.code.libraries)
    )


def _hash_data_files(spec: Spec, params: Params) -> list[str]:
    hashes = []
    for path in spec.list_data_files(params):
        if not path.exists():
            raise InputError(
                f"the {spec.kind} {spec.name!r} lists {path} in data_files, which does not exist."
            )
        for file in filter(Path.is_file, [path, *sorted(path.rglob("*"))]):
            hashes.append(_hash_file(file.absolute(), (file.stat().st_ctime_ns, file.stat().st_size)))
    return hashes


@cache
def _hash_file(path: Path, _file_signature: tuple[int, int]) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
