"""The causes and next steps that open a report, derived from the measurements of the other panels."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tanbench.api.counts import CONFUSION_COUNTS, compute_threshold_metrics
from tanbench.diagnostics import suggestions
from tanbench.diagnostics.context import CLASS_NAMES, DiagnosisContext
from tanbench.diagnostics.panel_builder import PanelBuilder
from tanbench.diagnostics.panels.data_leakage import ARTEFACT_FRACTION, SHORTCUT_ACCURACY
from tanbench.diagnostics.panels.operating_points import CURRENT_SCOPE, REFITTED_SCOPE
from tanbench.diagnostics.results import Panel, Statement, format_budget, format_percent
from tanbench.protocol.tasks import SMALL_CLASS
from tanbench.report.display_names import shorten_method_name
from tanbench.report.tables import format_count
from tanbench.report.task_kinds import has_family_folds

#: The ranking holds from the first ROC-AUC, or from the second if it is as good as on the source.
_HIGH_ROC_AUC, _FAIR_ROC_AUC = 0.9, 0.8
#: A smaller difference in ROC-AUC or macro F1 is not reported as a cause.
_MIN_DIFFERENCE = 0.05
#: A smaller difference in ROC-AUC from the control is described as little.
_MIN_CONTROL_DIFFERENCE = 0.02
#: A label-free threshold is preferred if its macro F1 is this close to that of the refitted one.
_LABEL_FREE_TOLERANCE = 0.02
#: A suggested threshold improves FPR or recall by the first amount, and raises FPR to at most the second.
_MIN_RATE_GAIN, _MAX_SUGGESTED_FPR = 0.02, 0.2
_MIN_FAMILY_ROWS = 10
_SUGGESTED_ALERT_RATE = 0.01


@dataclass(frozen=True)
class _Evidence:
    """Reads the other panels, and adds statements that cite them. A failed panel has no measurements."""

    context: DiagnosisContext
    panels: dict[str, Panel]
    conclusion: Panel

    def get_values(self, panel: str, measure: str, scope: str) -> dict[Any, float]:
        """Return the values of `measure` in `scope` of `panel`, by subject."""
        return {
            record["subject"]: record["value"]
            for record in (self.panels[panel].measurements if panel in self.panels else ())
            if (record["measure"], record["scope"]) == (measure, scope) and record["value"] is not None
        }

    def get_finding(self, panel: str) -> str:
        """Return the text of the findings of `panel`."""
        findings = self.panels[panel].findings if panel in self.panels else ()
        return " ".join(finding["finding"] for _, finding in findings)

    def _create_statement(self, headline: str, detail: str, panels: Sequence[str]) -> Statement:
        shown = [name for name in panels if name in self.panels and self.panels[name].has_content]
        return Statement(headline, detail.strip(), shown, uses_target_labels=self.context.labelled)

    def add_cause(self, headline: str, detail: str, *panels: str) -> None:
        """Add the cause `headline`, with `detail` and links to `panels`."""
        self.conclusion.causes.append(self._create_statement(headline, detail, panels))

    def add_step(self, headline: str, detail: str, *panels: str, **fields: Any) -> None:
        """Add the next step `headline`, with `detail`, links to `panels` and other `Statement` `fields`."""
        self.conclusion.next_steps.append(replace(self._create_statement(headline, detail, panels), **fields))


def _compute_noise_margin(class_counts: Sequence[float]) -> float:
    """Return twice the standard error of a random ranking's ROC-AUC, on rows with `class_counts`."""
    return 2 * math.sqrt((sum(class_counts) + 1) / (12 * math.prod(class_counts)))


def build_conclusion_panel(context: DiagnosisContext, builder: PanelBuilder, panels: Sequence[Panel]) -> None:
    """Add to `builder` the causes and next steps that `panels` support for the cell of `context`."""
    evidence = _Evidence(context, {panel.name: panel for panel in panels}, builder.panel)
    builder.panel.uses_target_labels = context.labelled
    class_counts = context.target.class_counts
    if not context.labelled or not all(class_counts):
        _explain_alert_rate(evidence)
    elif (count := min(class_counts)) < SMALL_CLASS:
        evidence.add_cause(
            "The test rows have only "
            f"{format_count(count, f'{CLASS_NAMES[class_counts.index(count)]} row')}: "
            "too few to name a cause.",
            f"ROC-AUC is {context.row['roc_auc']:.3f} on them.",
            "ranking",
        )
        evidence.add_step(f"Test on at least {SMALL_CLASS} rows of each class.", "", uses_target_labels=False)
    else:
        _explain_ranking(evidence)
    _explain_adaptation(evidence)
    if not builder.panel.next_steps:
        evidence.add_step(
            "Read the worst errors, and check their labels."
            if "flows" in evidence.panels and evidence.panels["flows"].has_content and context.labelled
            else "Confirm the result on another seed or target.",
            "",
            "flows",
        )


def _explain_alert_rate(evidence: _Evidence) -> None:
    """Conclude for a target without labels, or with one class."""
    context, row = evidence.context, evidence.context.row
    has_attacks = context.labelled and context.target.class_counts[1] > 0
    if context.labelled:
        limit = (
            f"Every test row is {'an attack' if has_attacks else 'benign'}, so the ranking cannot be judged."
        )
    else:
        limit = "The target has no labels, so no cause can be established."
    evidence.add_cause(
        f"{limit} {evidence.get_finding('thresholds')}".strip(),
        evidence.get_finding("shift"),
        "thresholds",
        "shift",
    )
    splits = context.cell.splits
    if (
        not has_attacks
        and (row["alert_rate"] or 0) > 2 * _SUGGESTED_ALERT_RATE
        and (splits.calibration or splits.unlabelled) is not None
        and not row["threshold_rule"].startswith("target-quantile")
    ):
        rule = {"name": "target-quantile", "alert_rate": _SUGGESTED_ALERT_RATE}
        evidence.add_step(
            f"Limit the alerts to about {format_percent(_SUGGESTED_ALERT_RATE)} of the target's rows.",
            "This rule needs no labels. It sets the number of alerts, and does not make them right.",
            "thresholds",
            settings=suggestions.format_study_setting(context, "threshold", rule),
            uses_target_labels=False,
        )
    if not context.labelled:
        command = suggestions.format_label_command(context)
        evidence.add_step(
            "Label some of the target's rows.",
            "Only labels can measure false alarms and misses."
            + " Give this command the --data-dir of the run." * bool(command),
            "flows",
            command=command,
        )


def _explain_ranking(evidence: _Evidence) -> None:
    """Conclude for a target with enough rows of both classes."""
    context, row = evidence.context, evidence.context.row
    roc_auc, source_roc_auc = row["roc_auc"], row["source_roc_auc"]
    has_dropped = source_roc_auc is not None and source_roc_auc - roc_auc >= _MIN_DIFFERENCE
    scores = f"ROC-AUC {roc_auc:.3f}"
    if source_roc_auc is not None:
        scores += f", against {source_roc_auc:.3f} on the source"
    if context.target_scores.scores.min() == context.target_scores.scores.max():
        evidence.add_cause("Every target row gets the same score, so no threshold can help.", "", "scores")
        evidence.add_step("Use another classifier.", "", uses_target_labels=False)
        return
    if roc_auc >= (_HIGH_ROC_AUC if has_dropped else _FAIR_ROC_AUC):
        _explain_good_ranking(evidence, f"The ranking holds ({scores})")
        return
    margin = max(_MIN_DIFFERENCE, _compute_noise_margin(context.target.class_counts))
    is_inverted = roc_auc < 0.5 - margin
    if is_inverted or roc_auc <= 0.5 + margin:
        quality = "worse than chance" if is_inverted else "no better than chance"
    else:
        quality = "weaker on the target" if has_dropped else "weak"
    outcome = f"The detector is {quality} ({scores})"
    # The part of ROC-AUC that a cause has to account for.
    deficit = 0.5 - roc_auc if is_inverted else (source_roc_auc if has_dropped else 1) - roc_auc
    if source_roc_auc is not None and not has_dropped:
        evidence.add_cause(
            f"{outcome}. Shift is not the main cause: it is about as weak on the source.",
            "",
            "ranking",
        )
        evidence.add_step("Try another classifier, or a mapper with more features.", "", "shortcuts")
    elif has_family_folds(row) and row["track"] != "labelled-target":
        evidence.add_cause(
            f"{outcome}. The test attacks are of the family {row['fold']}, which was held out of training.",
            "",
            "ranking",
            "families",
        )
        evidence.add_step("Train on labelled examples of this family.", "", "flows", uses_target_labels=False)
        _explain_features(evidence, "The model does not generalize to them", deficit)
    else:
        _explain_features(evidence, outcome, deficit)
        _suggest_labels(evidence)
    _explain_checkpoint(evidence, deficit)
    error_floor = evidence.get_values("duplicates", "error_floor", "target").get(None, 0)
    if error_floor >= _MIN_DIFFERENCE:
        evidence.add_cause(
            "These features cannot fully separate the target's classes.",
            "Equal rows have conflicting labels, so any classifier gets at least "
            f"{format_percent(error_floor)} "
            "of the test rows wrong.",
            "duplicates",
        )
    if roc_auc > 0.5 + margin:
        _suggest_threshold(evidence)


def _explain_good_ranking(evidence: _Evidence, outcome: str) -> None:
    row = evidence.context.row
    rates = ""
    if row["threshold"] is not None:
        rates = (
            f"The {row['threshold_rule']} threshold flags {format_percent(row['fpr'])} of benign rows and "
            f"{format_percent(row['recall'])} of attacks."
        )
    if _suggest_threshold(evidence):
        evidence.add_cause(
            f"{outcome}, but the threshold does not fit the target.", rates, "ranking", "scores", "thresholds"
        )
    else:
        was_refitted = bool(evidence.get_values("thresholds", "f1_macro", REFITTED_SCOPE))
        evidence.add_cause(
            f"{outcome}{', and a refitted threshold is not clearly better' * was_refitted}.",
            rates,
            "ranking",
            "thresholds",
        )
    recalls = evidence.get_values("families", "recall", "target")
    if row["tp"] and any(
        recalls.get(family["family"]) == 0 and family["support"] >= _MIN_FAMILY_ROWS
        for family in row["families"] or ()
    ):
        evidence.add_cause(
            "Some attack families are never caught.", evidence.get_finding("families"), "families"
        )
    if (seen_fraction := evidence.get_values("duplicates", "seen_share", "target").get(None, 0)) >= 0.5:
        evidence.add_cause(
            "The score says little about unseen rows.",
            f"Of the test rows, {format_percent(seen_fraction)} also occur in training.",
            "duplicates",
        )


def _explain_features(evidence: _Evidence, outcome: str, deficit: float) -> None:
    """Attribute `outcome` to the feature whose permutation importance accounts for most of `deficit`."""
    context = evidence.context
    source_losses, target_losses = (
        evidence.get_values("permutation", "roc_auc_lost", side) for side in ("source", "target")
    )
    if not target_losses:
        evidence.add_cause(
            f"{outcome}. No cause can be named, since there is no permutation importance.", "", "ranking"
        )
        return
    row_count = next(
        record["samples"] or 0
        for record in evidence.panels["permutation"].measurements
        if record["scope"] == "target"
    )
    minority_count = min(*context.target.class_counts, row_count // 2)
    margin = max(_MIN_DIFFERENCE, _compute_noise_margin([minority_count, row_count - minority_count]))
    feature = min(target_losses, key=target_losses.__getitem__)
    if (effect := -target_losses[feature]) >= margin:
        role = "which misleads it on the target"
        detail = f"Shuffling {feature} raises target ROC-AUC by {effect:.2f}."
    elif ineffective := {
        name: loss - target_losses[name]
        for name, loss in source_losses.items()
        if loss - target_losses[name] >= margin
        and loss >= _MIN_DIFFERENCE
        and target_losses[name] <= loss / 2
    }:
        feature = max(ineffective, key=ineffective.__getitem__)
        effect, role = ineffective[feature], "which helps far less on the target"
        detail = (
            f"Shuffling {feature} costs {source_losses[feature]:.2f} of ROC-AUC on the source, and "
            f"{target_losses[feature]:z.2f} on the target."
        )
    else:
        evidence.add_cause(
            f"{outcome}, and no single feature accounts for it.",
            evidence.get_finding("shift"),
            "ranking",
            "permutation",
            "shift",
        )
        return
    panels = ["ranking", "permutation"]
    accuracy = evidence.get_values("shortcuts", "balanced_accuracy", "source").get(feature, 0)
    transferred = evidence.get_values("shortcuts", "transfer_accuracy", "target").get(feature)
    is_shortcut = False
    if transferred is not None and accuracy - transferred >= 2 * _MIN_DIFFERENCE:
        if is_shortcut := accuracy >= SHORTCUT_ACCURACY:
            role = "which is a shortcut in the source"
        detail += (
            f" A rule on {feature} alone has balanced accuracy {accuracy:.3f} on the source, and "
            f"{transferred:.3f} on the target."
        )
        panels.append("shortcuts")
    if any(
        evidence.get_values("artefacts", "zero_denominator", side).get(feature, 0) >= ARTEFACT_FRACTION
        for side in ("source", "target")
    ):
        detail += " The feature is also an artefact: its denominator is often 0."
        panels.append("artefacts")
    conjunction = "because" if effect >= deficit / 2 else "partly because"
    evidence.add_cause(f"{outcome}, {conjunction} it relies on {feature}, {role}.", detail, *panels)
    # A feature that is merely less useful on the target is no reason to remove it.
    if (-target_losses[feature] >= margin or is_shortcut) and len(context.features) > 1:
        settings = suggestions.format_drop_setting(context, feature)
        evidence.add_step(
            f"Drop {feature}, and train again." if settings else f"Train on features without {feature}.",
            "Only a new run shows whether that helps: the model may rely on another feature instead. "
            "The feature was picked with the test labels, so confirm any gain on another target.",
            "permutation",
            settings=settings,
        )


def _explain_checkpoint(evidence: _Evidence, deficit: float) -> None:
    row = evidence.context.row
    if evidence.get_finding("epochs") and (row["regret"] or 0) >= max(_MIN_DIFFERENCE, deficit / 2):
        evidence.add_cause(
            "The selector chose a poor epoch.",
            f"Epoch {row['selected_epoch']} has target ROC-AUC {row['roc_auc']:.3f}. The best in hindsight, "
            f"epoch {row['oracle_epoch']}, has {row['oracle_roc_auc']:.3f}.",
            "epochs",
        )


def _explain_adaptation(evidence: _Evidence) -> None:
    context, row = evidence.context, evidence.context.row
    control = context.diagnosis_target.control
    if not control or row["control_adapter"] or not evidence.get_values("ranking", "roc_auc", "control"):
        return
    name, change = shorten_method_name(control.row["method"]), row["roc_auc"] - control.row["roc_auc"]
    if row["unadapted"]:
        headline = "The adapter had no effect on this checkpoint."
    elif abs(change) < _MIN_CONTROL_DIFFERENCE:
        headline = f"On this seed, the method differs little from its control, {name}."
    else:
        headline = (
            f"On this seed, the method ranks {'better' if change > 0 else 'worse'} than its control, {name}."
        )
    evidence.add_cause(
        headline,
        f"Target ROC-AUC is {row['roc_auc']:.3f}, against {control.row['roc_auc']:.3f} for the control.",
        "ranking",
    )
    evidence.add_step(
        "Test the difference from the control over all seeds.",
        "",
        command=suggestions.format_compare_command(context, control.row["method"]),
    )
    if change <= -_MIN_DIFFERENCE and min(context.target.class_counts) >= SMALL_CLASS:
        # Harm from the method itself is the most direct cause, so it comes first.
        for statements in (evidence.conclusion.causes, evidence.conclusion.next_steps):
            statements.insert(0, statements.pop())


def _suggest_labels(evidence: _Evidence) -> None:
    context = evidence.context
    if context.row["budget"] is not None:
        evidence.add_step("Raise the label budget.", f"It is now {format_budget(context.row)}.")
    elif roc_aucs := list(evidence.get_values("ranking", "roc_auc", "labelled").values()):
        budget = format_budget(context.diagnosis_target.budget_cells[0].row)
        value_range = " to ".join(dict.fromkeys(f"{value:.3f}" for value in (min(roc_aucs), max(roc_aucs))))
        if max(roc_aucs) - context.row["roc_auc"] >= _MIN_DIFFERENCE:
            headline = "Label some of the target's rows."
        else:
            headline = "Label more of the target's rows than the study's smallest budget."
        evidence.add_step(
            headline,
            f"With a budget of {budget}, this classifier has ROC-AUC {value_range} on the same test rows.",
            "ranking",
        )
    elif settings := suggestions.format_budget_scenario(context):
        evidence.add_step(
            f"Label {2 * suggestions.ROWS_PER_CLASS} of the target's rows.",
            "This scenario measures what that gains, with labels from outside the test rows.",
            settings=settings,
            uses_target_labels=False,
        )


def _describe_rate_changes(before: Mapping[str, Any], after: Mapping[str, Any]) -> str:
    """Describe the change in FPR and recall from `before` to `after`, the larger improvement first."""
    parts = []
    for key, name in (("fpr", "false alarms"), ("recall", "recall")):
        old, new = format_percent(before[key]), format_percent(after[key])
        verb = "raise" if after[key] > before[key] else "cut" if key == "fpr" else "lower"
        parts.append(f"keep {name} at {old}" if old == new else f"{verb} {name} from {old} to {new}")
    is_recall_first = after["recall"] - before["recall"] > before["fpr"] - after["fpr"]
    return ", and ".join(parts[::-1] if is_recall_first else parts)


def _is_useful_change(before: Mapping[str, Any], after: Mapping[str, Any]) -> bool:
    """Return whether FPR or recall clearly improves from `before` to `after`, at an acceptable FPR."""
    gain = max(before["fpr"] - after["fpr"], after["recall"] - before["recall"])
    return bool(gain >= _MIN_RATE_GAIN and after["fpr"] <= max(before["fpr"], _MAX_SUGGESTED_FPR))


def _suggest_threshold(evidence: _Evidence) -> bool:
    """Add a step for a threshold that clearly improves macro F1, and return whether there is one."""
    context, row = evidence.context, evidence.context.row
    current, refitted = (
        {
            measure: evidence.get_values("thresholds", measure, scope).get(None, math.nan)
            for measure in ("threshold", "fpr", "recall", "f1_macro")
        }
        for scope in (CURRENT_SCOPE, REFITTED_SCOPE)
    )
    gain = refitted["f1_macro"] - current["f1_macro"]
    if not (gain >= _MIN_DIFFERENCE and _is_useful_change(current, refitted)):
        return False
    metrics_by_rule = {
        point["rule"]: compute_threshold_metrics([point[name] for name in CONFUSION_COUNTS])
        for point in row["operating_points"]
        if point["threshold"] is not None
    }
    rule = max(metrics_by_rule, key=lambda name: float(metrics_by_rule[name]["f1_macro"]))
    rule_gain = metrics_by_rule[rule]["f1_macro"] - row["f1_macro"]
    if rule_gain >= gain - _LABEL_FREE_TOLERANCE and _is_useful_change(row, metrics_by_rule[rule]):
        evidence.add_step(
            f"The {rule} threshold would {_describe_rate_changes(row, metrics_by_rule[rule])}.",
            "The rule needs no target labels, but it was picked with the test labels.",
            "thresholds",
            settings=suggestions.format_study_setting(context, "threshold", rule),
        )
    else:
        evidence.add_step(
            f"A threshold of {refitted['threshold']!r} would {_describe_rate_changes(current, refitted)}.",
            "It has the best attack F1 on the labels of a random half of the test rows, and these rates are "
            "from the other half. It applies to this seed's model: compare it with the column score of "
            "tanbench score.",
            "thresholds",
        )
    return True
