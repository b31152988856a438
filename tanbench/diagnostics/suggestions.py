"""Suite settings and commands that a conclusion suggests. Each is valid for the diagnosed cell, or empty."""

import json
import shlex
from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from tanbench.diagnostics.context import DiagnosisContext
from tanbench.protocol.tasks import parse_definition
from tanbench.report.task_kinds import has_family_folds

#: The mapper parameter that lists the features to omit.
_DROP_PARAMETER = "drop"
#: The suggested label budget.
ROWS_PER_CLASS = 50


def _to_toml(value: Any) -> str:
    if isinstance(value, Mapping):
        items = (f"{key} = {_to_toml(item)}" for key, item in value.items() if item is not None)
        return f"{{ {', '.join(items)} }}"
    return json.dumps(value, ensure_ascii=False)


def format_study_setting(context: DiagnosisContext, key: str, value: Any) -> str:
    """Return the TOML that sets `key` to `value` in the study of `context`."""
    return f"# In the study {_to_toml(context.row['study'])}:\n{key} = {_to_toml(value)}"


def format_drop_setting(context: DiagnosisContext, feature: str) -> str:
    """Return the TOML that removes `feature` from the mapper of `context`, if the mapper accepts that."""
    if not context.mapper:
        return ""
    entry = context.mapper_entry
    entry[_DROP_PARAMETER] = [*entry.get(_DROP_PARAMETER, ()), feature]
    try:
        context.mapper.params.model_validate({key: entry[key] for key in entry if key != "name"})
    except ValidationError:
        return ""
    return format_study_setting(context, "mapper", entry)


def format_budget_scenario(context: DiagnosisContext) -> str:
    """Return the TOML of a scenario that labels some target rows, if `context` has a distinct source."""
    *sources, target = (dataset["name"] for dataset in context.cell.datasets)
    if not sources or target in sources or has_family_folds(context.row):
        return ""
    lines = [
        f"# After the last scenario of the study {_to_toml(context.row['study'])}:",
        "[[study.scenario]]",
        'kind = "fine-tune"',
        f"pairs = {_to_toml([[sources if sources[1:] else sources[0], target]])}",
        f"budgets = [{ROWS_PER_CLASS}]",
    ]
    # Repeat the cell's `target_split`, which has no validation rows, so that the test rows stay the same.
    if (split := parse_definition(context.row["recipe"]).test.split) and not split.validation:
        lines.append(
            f"target_split = {_to_toml({'unlabelled': split.train, 'test': split.test, 'by': split.by})}"
        )
    return "\n".join(lines)


def format_compare_command(context: DiagnosisContext, control: str) -> str:
    """Return the command that tests the method of `context` against the method `control`."""
    return shlex.join(
        ["tanbench", "compare", context.row["method"], control, "--study", context.row["study"]]
    )


def format_label_command(context: DiagnosisContext) -> str:
    """Return the command that selects target flows of `context` for labelling, if the target has flows."""
    if not context.mapper or context.mapper.table != "flows":
        return ""
    return shlex.join(["tanbench", "label", "next", context.row["target"], "--out", "batch.csv"])
