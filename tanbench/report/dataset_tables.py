"""Describes the datasets behind a report."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tanbench.report.tables import (
    Table,
)
from tanbench.store.records import DatasetRecord

if TYPE_CHECKING:
    # They import pandas, which `tanbench plan` does not need.
    from tanbench.stats.ranking_groups import RankingGroup
    from tanbench.store.queries import Snapshot


def get_dataset_records(groups: Sequence[RankingGroup], snapshot: Snapshot) -> list[DatasetRecord]:
    """Return the dataset records of `snapshot` that the tasks of `groups` use."""
    keys = {key for group in groups for task in group.tasks for key in task.datasets}
    return [record for key, record in snapshot.datasets.items() if key in keys]


def describe_dataset(record: DatasetRecord) -> str:
    """Summarize the dataset `record` in one line."""
    published = f" of {record['published_rows']:,} published" if record["published_rows"] else ""
    name = " ".join(filter(None, (record["name"], record["edition"])))
    return f"{name}: {record['samples']:,} samples from {record['rows_kept']:,} rows{published}"


def get_dataset_caveats(record: DatasetRecord) -> list[str]:
    """Return the caveats that apply to the dataset `record`, such as SYNTHETIC."""
    sample_count, available_count = record["samples"], record["available_samples"]
    conditions = {
        "SYNTHETIC": record["synthetic"],
        "a sample of the published set": bool(record.get("subset"))
        or record["rows_read"] < (record["published_rows"] or 0),
        f"max_rows keeps {sample_count:,} of {available_count:,}": sample_count < available_count,
        "assumed benign": record["assume_benign"],
        "known fault": bool(record.get("known_faults")),
    }
    kept_attack_count = record["attack_samples"] or 0
    available_attack_count = record["available_attack_samples"] or 0
    prevalence_changed = (
        abs(kept_attack_count - available_attack_count * sample_count / max(available_count, 1)) > 1
    )
    conditions[f"prevalence changed from {available_attack_count / max(available_count, 1):.2%}"] = (
        prevalence_changed
    )
    return [badge for badge, applies in conditions.items() if applies]


def build_dataset_table(title: str, records: Sequence[DatasetRecord]) -> Table:
    """Return a table named `title`, with one row for each of the dataset `records`."""
    rows = [
        (
            record["name"],
            record["edition"] or "",
            f"{record['rows_kept']:,}",
            f"{record['published_rows']:,}" if record["published_rows"] else "",
            f"{record['samples']:,}",
            "unlabelled"
            if (attacks := record["attack_samples"]) is None
            else f"{attacks / max(record['samples'], 1):.2%}",
            "; ".join(get_dataset_caveats(record)),
        )
        for record in records
    ]
    return Table(title, ("Dataset", "Edition", "Rows", "Published", "Samples", "Attacks", "Notes"), rows)
