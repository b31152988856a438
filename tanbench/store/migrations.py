"""Upgrades the records of earlier formats. Workspaces, journals and exports all use these functions.

Format 3 only added optional fields, so a record of format 2 is valid as it is.
"""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from tanbench.api import Split, Subset, TaskDefinition
from tanbench.protocol.tasks import dump_definition
from tanbench.registry import BUILTIN_PACKAGE
from tanbench.store.records import Line, compute_method_variant

#: The kinds whose records an upgrade reads or changes, in the order in which it needs them.
UPGRADED_KINDS = ("study", "plugin", "dataset", "task", "method")
#: Format 1 had these scenarios only, and stored none of their properties.
_FORMAT_1_SCENARIOS: dict[str, dict[str, Any]] = {
    "in": {"in_domain": True, "pooled": False, "scenario_order": 10},
    "cross": {"in_domain": False, "pooled": False, "scenario_order": 20},
    "mixed": {"in_domain": True, "pooled": True, "scenario_order": 30},
    "fine-tune": {"in_domain": False, "pooled": False, "scenario_order": 40},
    "loco": {"in_domain": False, "pooled": False, "scenario_order": 50, "fold_kind": "capture"},
}


class Format1Upgrader:
    """Takes records in the order of an export: plugins before methods, and datasets before tasks."""

    def __init__(self) -> None:
        """Start with no records."""
        self._plugins: dict[tuple[str, str], dict[str, Any]] = {}
        self._dataset_names: dict[str, str] = {}
        self._stand_in_keys: set[str] = set()

    def upgrade(self, kind: str, record: dict[str, Any]) -> dict[str, Any]:
        """Return the format 1 `record` of `kind` in the current format."""
        match kind:
            case "study":
                return record | {"plugin_metrics": [], "equivalence_margin": 0.01}
            case "plugin":
                self._plugins[record["kind"], record["name"]] = record
            case "dataset":
                name = self._dataset_names[record["key"]] = record["name"]
                # Format 1 marked a stand-in only by its name.
                if record["synthetic"] and name.startswith("synthetic-") and name != record["plugin"]:
                    self._stand_in_keys.add(record["key"])
            case "task":
                properties = _FORMAT_1_SCENARIOS[record["scenario"]]
                is_stand_in = self._stand_in_keys.issuperset(record["datasets"])
                return record | properties | {"stand_in": is_stand_in, "recipe": self._convert_recipe(record)}
            case "method":
                return record | self._describe_code(record)
        return record

    def _describe_code(self, method: dict[str, Any]) -> dict[str, str]:
        plugins = {
            kind: self._plugins.get((kind, entry["name"]), {})
            for kind, entry in json.loads(method["parameters"]).items()
        }
        versions = json.dumps({kind: plugin.get("version", "1") for kind, plugin in plugins.items()})
        # The code of a user's plugin was recorded only as part of the method's key.
        is_builtin = all(plugin.get("package") == BUILTIN_PACKAGE for plugin in plugins.values())
        extra = [] if is_builtin else [method["key"]]
        return {
            "versions": versions,
            "variant": compute_method_variant(method["identity"], versions, 1, *extra),
        }

    def _convert_recipe(self, task: dict[str, Any]) -> str:
        recipe = json.loads(task["recipe"])
        split, target_split = Split(**recipe["split"]), Split(**recipe["target_split"])
        *sources, target = (self._dataset_names[key] for key in task["datasets"])
        held_out: tuple[str, ...] = ()
        remainder = Subset(target, "train", split=target_split)
        fields: dict[str, Any] = {"test": Subset(target, "test", split=target_split)}
        if task["scenario"] == "loco":
            fields = {"test": Subset(target, captures=(task["fold"],))}
            if target in sources:
                split, held_out = split.without_test(), (task["fold"],)
            else:
                fields["unlabelled"] = Subset(target, exclude_captures=(task["fold"],))
        elif task["scenario"] == "cross":
            fields["unlabelled"] = remainder
        elif task["scenario"] == "fine-tune":
            fields["budget"] = Subset(target, "train", split=target_split, size=recipe["budget"])
            fields["calibration"] = remainder
        else:
            fields["calibration"] = Subset(target, "validation", split=target_split)
        for partition in ("train", "validation"):
            fields[partition] = tuple(
                Subset(name, partition, split=split, exclude_captures=held_out) for name in sources
            )
        return dump_definition(TaskDefinition(balance=recipe["balance"], **fields))


def upgrade_lines(lines: Iterable[Line], from_format: int) -> Iterator[Line]:
    """Yield `lines`, which are in `from_format`, in the current format."""
    upgrader = Format1Upgrader()
    for kind, record in lines:
        yield kind, upgrader.upgrade(kind, record) if from_format == 1 else record
