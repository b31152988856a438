"""Synthetic exports of any shape, for tests and benchmarks of the site."""

import json
from itertools import count, product

import numpy as np

import tanbench
from tanbench.api.counts import compute_threshold_metrics
from tanbench.store.records import FORMAT, to_json_lines

RANKING_METRICS = ("roc_auc", "average_precision", "tpr_at_1pct_fpr", "ece")
#: Each adapter's `sees` value, and whether it is a control. The names differ from the built-ins'.
ADAPTERS = {"plain": ("nothing", True), "tuned": ("budget", False), "scratch": ("budget", True)}
#: The properties of each built-in scenario that a task's record holds.
SCENARIOS = {
    "in": {"in_domain": True, "pooled": False, "scenario_order": 10},
    "cross": {"in_domain": False, "pooled": False, "scenario_order": 20},
    "mixed": {"in_domain": True, "pooled": True, "scenario_order": 30},
    "fine-tune": {"in_domain": False, "pooled": False, "scenario_order": 40},
    "loco": {"in_domain": False, "pooled": False, "scenario_order": 50, "fold_kind": "capture"},
    "temporal": {"in_domain": False, "pooled": False, "scenario_order": 80, "fold_kind": "period"},
}
UNSAFE_NAMES = ('"><img src=x onerror=alert(1)>', r"_$\frac{1}$ \input{a}", "../../../up", "=1+1\x07 流量")


class ExportBuilder:
    def __init__(self, blocks=4):
        self.lines, self.blocks = [], blocks
        self._key_counter, self._keys_by_identity, self._generator = count(), {}, np.random.default_rng(0)
        self.fit = self._add_record(
            "fit", "fit", method="any", parameters="{}", trained_on="any", seed=0, n_train=1, seconds=1.0,
            peak_memory_mb=1.0, device="cpu", threads=1, versions='{"numpy": "9.9"}', hardware="abacus",
            epochs=[],
        )  # fmt: skip

    def _add_record(self, kind, identity, /, **record):
        """Add `record` unless `identity` was already added, and return its key."""
        if (kind, identity) not in self._keys_by_identity:
            key = self._keys_by_identity[kind, identity] = f"{next(self._key_counter):024x}"
            identity_fields = {"identity": key} if kind in ("dataset", "task", "method") else {}
            identity_fields |= {"variant": key} if kind == "method" else {}
            self.lines.append((kind, {"key": key, **identity_fields, **record}))
        return self._keys_by_identity[kind, identity]

    def add_study(self, name, metrics=("roc_auc", "f1_macro"), **overrides):
        record = {"suite": "made", "study": name, "description": "", "file": "made.toml"}
        record |= {"plugin_metrics": [], "equivalence_margin": 0.01} | overrides
        self._add_record("study", name, metrics=list(metrics), **record)

    def add_plugin(self, kind, name, text):
        metadata = dict.fromkeys(("version", "package", "summary", "citation"), text)
        self._add_record("plugin", (kind, name), kind=kind, name=name, **metadata)

    def add_dataset(self, name, **overrides):
        record = {
            "name": name, "plugin": "table", "parameters": "{}", "mapper": "features",
            "mapper_parameters": '{"name": "features"}', "fingerprint": "0" * 24, "rows_read": 9000,
            "rows_kept": 9000, "attacks": 3000, "dropped": "{}", "repaired": "{}", "available_samples": 9000,
            "available_attack_samples": 3000, "samples": 9000, "attack_samples": 3000, "captures": 1,
            "synthetic": False, "assume_benign": False, "address": "", "terms": "", "citation": "",
        }  # fmt: skip
        return self._add_record("dataset", name, **record | overrides)

    def _add_method(self, classifier, adapter):
        sees, control = ADAPTERS.get(adapter, ("unlabelled", False))
        names = {"classifier": classifier, "adapter": adapter, "selector": "best"}
        key = self._add_record(
            "method", (classifier, adapter), method="/".join(names.values()), **names, scaling="standard",
            parameters=json.dumps({kind: {"name": name, "depth": 3} for kind, name in names.items()}),
            threshold_rule="fixed", control_adapter=control, control_selector=True, adapter_sees=sees,
            versions=json.dumps(dict.fromkeys(names, "1")),
        )  # fmt: skip
        return key, {"nothing": "source-only", "budget": "labelled-target"}.get(sees, "unlabelled-target")

    def _generate_metrics(self, expected_score, noise, labelled):
        if not labelled:
            return {
                "n_test": 1000,
                "alert_rate": 1 - expected_score,
                "alerts_per_day": 1000 * (1 - expected_score),
            }
        rates = np.clip(expected_score + noise * self._generator.normal(size=self.blocks), 0, 1)
        correct_counts = np.round(100 * rates).astype(int)
        blocks = np.stack(
            [correct_counts, 100 - correct_counts, 100 - correct_counts, correct_counts], axis=1
        )
        totals, jackknife = blocks.sum(axis=0), ((rates.sum() - rates) / (self.blocks - 1)).round(6).tolist()
        return {
            **{
                name: float(value)
                for name, value in compute_threshold_metrics(totals).items()
                if not np.isnan(value)
            },
            **dict(zip(("tn", "fp", "fn", "tp"), totals.tolist(), strict=True)),
            **dict.fromkeys(RANKING_METRICS, float(rates.mean())),
            **{f"jackknife_{name}": jackknife for name in RANKING_METRICS},
            "ap_lift": float(rates.mean()) - 0.5,
            "n_test": 200 * self.blocks,
            "alert_rate": 0.5,
            "blocks": blocks.ravel().tolist(),
        }

    def add_cells(
        self,
        study,
        scenario,
        pairs,
        expected_scores,
        *,
        seeds=6,
        budget=None,
        noise=0.01,
        failed=(),
        run=True,
        **overrides,
    ):
        """Add cells with `expected_scores` by (classifier, adapter). `failed` holds (classifier, seed)."""
        self.add_study(study)
        for (source, target), ((classifier, adapter), expected_score) in product(
            pairs, expected_scores.items()
        ):
            keys = [self.add_dataset(source), self.add_dataset(target)]
            dataset_records = [self.lines[int(key, 16)][1] for key in keys]
            task = self._add_record(
                "task", (study, scenario, source, target, budget), suite="made", study=study,
                scenario=scenario, source=None if scenario == "mixed" else source, target=target,
                budget=budget, budget_unit=budget and "rows_per_class", split="row", setting="",
                mapper="features", datasets=keys,
                synthetic=any(record["synthetic"] for record in dataset_records),
                assume_benign=dataset_records[1]["assume_benign"], caveats=[], recipe="{}",
                stand_in=False, **SCENARIOS[scenario],
            )  # fmt: skip
            method, track = self._add_method(classifier, adapter)
            track = "in-domain" if SCENARIOS[scenario]["in_domain"] else track
            for seed in range(seeds):
                if (classifier, seed) in failed:
                    evaluation_record = {"status": "failed", "error": "ValueError: /home/someone/secret"}
                else:
                    evaluation_record = self._generate_metrics(
                        expected_score, noise, dataset_records[1]["attacks"] is not None
                    )
                    evaluation_record |= {"status": "ok", "fit": self.fit, "n_train": 5000, **overrides}
                identity = task, method, seed
                evaluation_record |= {"fits": [self.fit], "hardware": "abacus"}
                evaluation = (
                    self._add_record("evaluation", identity, **evaluation_record) if run else "f" * 24
                )
                self._add_record(
                    "cell", identity, task=task, method=method, seed=seed, track=track, evaluation=evaluation
                )
        return self

    def merge_into_workspace(self, directory):
        """Merge this export into a new workspace in `directory`, and return its results."""
        path, header = directory / "theirs.jsonl", {"format": FORMAT, "records": len(self.lines)}
        path.write_text(to_json_lines([("tanbench", header), *self.lines]), encoding="utf-8")
        results = tanbench.open(directory / "workspace")
        results.merge(path)
        return results


def add_four_scenarios(export, study="study", networks=("east", "west"), classifiers=("oak", "elm", "ash")):
    """Add a study in which the first two classifiers have equal scores, and the third scores 0.3 lower."""
    in_domain_pairs = [(name, name) for name in networks]
    pairs = [(a, b) for a, b in product(networks, networks) if a != b]

    def make_scores(best, *adapters):
        return {
            (name, adapter): best - 0.1 * step - 0.3 * (index > 1)
            for index, name in enumerate(classifiers)
            for step, adapter in enumerate(adapters)
        }

    export.add_cells(study, "in", in_domain_pairs, make_scores(0.95, "plain"))
    export.add_cells(study, "cross", pairs, make_scores(0.6, "plain", "aligned"))
    export.add_cells(study, "mixed", in_domain_pairs, make_scores(0.9, "plain"))
    for budget, best in ((10, 0.7), (100, 0.85)):
        export.add_cells(study, "fine-tune", pairs, make_scores(best, "tuned", "scratch"), budget=budget)
    return export
