"""Classifier checks: the model checks, and one check per declared ability."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tanbench.api import Ability, Alignment, ClassifierSpec, Floats, Labelled
from tanbench.authoring.check_results import CheckFailedError, Checks, CheckSkippedError, wrap_plugin_error
from tanbench.authoring.checks.declarations import SPEC_IS_VALID, validate_choices
from tanbench.authoring.checks.models import (
    ModelChecks,
    are_scores_close,
    compute_calibration_error,
    compute_ranking_metric,
    compute_scores,
    validate_ranking,
)
from tanbench.authoring.checks.synthetic_data import (
    STREAMS,
    SyntheticData,
    assign_families,
    invert_labels,
    select_rows,
)
from tanbench.protocol.adaptation import create_learner
from tanbench.protocol.preprocessing import make_read_only

#: Values of `min_steps` to try in order, before a check fails that longer training could pass.
_MIN_STEPS_SCHEDULE = (0, 400, 3000)
_MAX_CALIBRATION_ERROR = 0.12
_MIN_FAMILY_SCORE = 0.75


def create_classifier_checks(spec: ClassifierSpec, params: Any) -> Checks:
    """Return the checks for the classifier `spec` with `params`, by name."""
    checks = _ClassifierChecks(spec, params)
    ability_checks: Checks = {
        "probabilities": partial(checks.retry_with_more_steps, checks.check_calibration),
        "weights": checks.check_sample_weights,
        "continue": checks.check_warm_start,
        "embedding": checks.check_embedding,
        "one-class": checks.check_one_class,
        "multiclass": checks.check_multiclass,
        "threads": checks.check_multithreading,
        "cuda": checks.skip_cuda,
    }
    check_ranking = partial(checks.retry_with_more_steps, checks.check_ranking)
    return {
        "spec": checks.check_spec,
        "runs": checks.check_training,
        "ranks": check_ranking if spec.ranks else checks.check_constant_scores,
        "repeats": checks.check_determinism,
        "independent": checks.check_row_independence,
        "pickles": checks.check_pickling,
        **({"one_checkpoint": checks.check_single_checkpoint} if spec.one_checkpoint else {}),
        **{
            ability: partial(_run_ability_check, ability, check)
            for ability, check in ability_checks.items()
            if ability in spec.abilities
        },
        "inputs": checks.data.check_unmodified,
    }


def _run_ability_check(ability: str, check: Callable[[], str]) -> str:
    try:
        return check()
    except CheckSkippedError:
        raise
    except CheckFailedError as error:
        raise CheckFailedError(str(error), f"{error.fix} Or remove {ability!r} from `abilities`.") from None
    except Exception as error:
        raise wrap_plugin_error(error, f"Fix that line, or remove {ability!r} from `abilities`.") from None


class _ClassifierChecks(ModelChecks):
    def __init__(self, spec: ClassifierSpec, params: Any) -> None:
        self.spec, self.learner = spec, create_learner(spec, params, STREAMS)
        self._validation_scores: dict[int, Floats] = {}
        super().__init__(SyntheticData(), lambda: self.learner.fit(self.data.source))

    def _fit_and_score(self, rows: Labelled, **fit_options: Any) -> Floats:
        return compute_scores(self.learner.fit(rows, **fit_options)[-1], self.data.test)

    def _get_validation_scores(self, min_steps: int) -> Floats:
        if min_steps not in self._validation_scores:
            checkpoints = (
                self.learner.fit(self.data.source, min_steps=min_steps) if min_steps else self.checkpoints
            )
            self._validation_scores[min_steps] = compute_scores(checkpoints[-1], self.data.validation)
        return self._validation_scores[min_steps]

    def retry_with_more_steps(self, check: Callable[[Floats], str]) -> str:
        for min_steps in _MIN_STEPS_SCHEDULE[:-1]:
            with suppress(CheckFailedError):
                return check(self._get_validation_scores(min_steps))
        return check(self._get_validation_scores(_MIN_STEPS_SCHEDULE[-1]))

    def check_spec(self) -> str:
        validate_choices("abilities", self.spec.abilities, Ability)
        if self.spec.cost:
            float(self.spec.cost(self.learner.params))
        return SPEC_IS_VALID

    def check_ranking(self, scores: Floats) -> str:
        rows = self.data.validation
        roc_auc = validate_ranking(scores, rows, "Verify that `fit` uses training.x and training.y.")
        if np.median(scores[rows.y == 0]) > 0 or scores.max() <= 0:
            raise CheckFailedError(
                f"{np.mean(scores > 0):.0%} of rows score above 0, but {rows.y.mean():.0%} are attacks.",
                "A score above 0 raises an alert. Return log_odds(probability), or subtract your threshold.",
            )
        return f"Attacks score high (ROC-AUC {roc_auc:.2f}), and the threshold 0 separates the classes."

    def check_constant_scores(self) -> str:
        if np.ptp(self.test_scores[-1]):
            raise CheckFailedError(
                "The spec sets ranks=False, but scores differ by row.", "Remove ranks=False."
            )
        return "Every row has the same score, as declared."

    def check_single_checkpoint(self) -> str:
        if len(self.checkpoints) > 1:
            raise CheckFailedError(
                f"`fit` returned {len(self.checkpoints)} checkpoints.",
                "Return one model, or remove one_checkpoint=True.",
            )
        return "`fit` returns one model."

    def check_calibration(self, scores: Floats) -> str:
        calibration_error = compute_calibration_error(scores, self.data.validation)
        if calibration_error > _MAX_CALIBRATION_ERROR:
            raise CheckFailedError(
                f"As log-odds, the scores have a calibration error of {calibration_error:.2f}; "
                f"expected at most {_MAX_CALIBRATION_ERROR}.",
                "Return log_odds(probability of attack).",
            )
        return f"The scores are log-odds (calibration error {calibration_error:.2f})."

    def check_sample_weights(self) -> str:
        # Each row occurs with both labels, so only the weights identify the correct one.
        rows, test = select_rows(self.data.source, slice(512)), self.data.test
        duplicated_rows = select_rows(rows + invert_labels(rows), slice(None))
        has_correct_label = np.arange(2 * len(rows)) < len(rows)
        correct_scores, inverted_scores = (
            self._fit_and_score(duplicated_rows, weights=make_read_only(np.where(mask, 1.99, 0.01)))
            for mask in (has_correct_label, ~has_correct_label)
        )
        if are_scores_close(correct_scores, inverted_scores) or (
            self.spec.ranks
            and compute_ranking_metric(correct_scores, test) <= compute_ranking_metric(inverted_scores, test)
        ):
            raise CheckFailedError(
                "`fit` ignores the row weights.", "Weight each row's loss by training.weights."
            )
        return "`fit` uses the row weights."

    def check_warm_start(self) -> str:
        budget, test = self.data.target.budget, self.data.test
        continued_scores = []
        for rows in (self.data.source, invert_labels(self.data.source)):
            start = self.learner.fit(select_rows(rows, slice(256)))[-1]
            initial_scores = compute_scores(start, test)
            continued_scores.append(self._fit_and_score(budget, start=start.model))
            if not np.array_equal(initial_scores, compute_scores(start, test)):
                raise CheckFailedError(
                    "`fit` modified training.start, which other cells share.",
                    "Train a copy of training.start.",
                )
            if are_scores_close(initial_scores, continued_scores[-1]):
                raise CheckFailedError("The new rows changed no score.", "Continue training on training.x.")
        if are_scores_close(continued_scores[0], continued_scores[1]):
            raise CheckFailedError(
                "The scores do not depend on the initial model.", "Initialise the model from training.start."
            )
        return "`fit` continues from training.start without modifying it."

    def check_embedding(self) -> str:
        fix = "Create the spec with `tanbench.neural.torch_classifier`, which uses the shared training loop."
        data, checkpoint = self.data, self.checkpoints[-1]
        if self.spec.encoder is None or not hasattr(checkpoint.model, "embed"):
            raise CheckFailedError("The spec has no `encoder`, or its model has no embed(x).", fix)
        embeddings = np.asarray(checkpoint.embed(data.test.x, "target"))
        if embeddings.ndim != 2 or len(embeddings) != len(data.test) or not np.isfinite(embeddings).all():
            raise CheckFailedError("embed(x) does not return one finite vector per row.", fix)

        def score_with_penalty(weight: float) -> Floats:
            def compute_penalty(step: Any) -> Any:
                return weight * (step.target - 1).square().mean()

            alignment = Alignment(lambda _: compute_penalty, data.target.unlabelled, data.validation.x)
            return self._fit_and_score(select_rows(data.source, slice(256)), alignment=alignment)

        if are_scores_close(score_with_penalty(0), score_with_penalty(10)):
            raise CheckFailedError(
                "A penalty on the embedding has no effect.", f"{fix} The encoder needs trainable parameters."
            )
        return f"A penalty changes the embedding, of width {embeddings.shape[1]}."

    def check_one_class(self) -> str:
        source, validation = self.data.source, self.data.validation
        scores = compute_scores(self.learner.fit(select_rows(source, source.y == 0))[-1], validation)
        if self.spec.ranks:
            validate_ranking(scores, validation, "Return an anomaly score: high for rows unlike benign rows.")
        return "`fit` learns from benign rows alone."

    def check_multiclass(self) -> str:
        source, validation = assign_families(self.data.source), assign_families(self.data.validation)
        is_attack, expected_shape = validation.y == 1, (len(validation), 3)
        for min_steps in _MIN_STEPS_SCHEDULE:
            checkpoint = self.learner.fit(source, min_steps=min_steps)[-1]
            if not hasattr(checkpoint.model, "score_classes"):
                raise CheckFailedError(
                    "The model has no score_classes(x).", "Return a score per row and class from it."
                )
            scores = np.asarray(checkpoint.score_classes(validation.x, "target"))
            if scores.shape != expected_shape or np.isnan(scores).any():
                raise CheckFailedError(
                    f"score_classes(x) returned shape {scores.shape}; expected {expected_shape} without NaN.",
                    "Return a column for each class from 0 to training.classes.max().",
                )
            accuracy = np.mean((scores[:, 1:].argmax(axis=1) + 1 == validation.classes)[is_attack])
            margins = compute_scores(checkpoint, validation)
            # Each family must outrank benign rows, which fails if `score` is the margin of one family.
            roc_auc = min(
                compute_ranking_metric(margins[mask], select_rows(validation, mask))
                for mask in (validation.classes != 1, validation.classes != 2)
            )
            if min(accuracy, roc_auc) >= _MIN_FAMILY_SCORE or not self.spec.ranks:
                return f"`fit` learns training.classes ({accuracy:.0%} of attacks get their family)."
        raise CheckFailedError(
            f"The accuracy between two families is {accuracy:.2f}, and the lower of their ROC-AUCs against "
            f"benign rows is {roc_auc:.2f}; expected at least {_MIN_FAMILY_SCORE} for both.",
            "Train on training.classes, and return the margin of all families together from `score`.",
        )

    def check_multithreading(self) -> str:
        checkpoint = replace(self.learner, threads=3).fit(self.data.source)[-1]
        if not np.array_equal(self.test_scores[-1], compute_scores(checkpoint, self.data.test)):
            raise CheckFailedError(
                "The scores differ between threads=1 and threads=3.", "Sum in a fixed order."
            )
        return "The scores are identical with threads=1 and threads=3."

    def skip_cuda(self) -> str:
        raise CheckSkippedError("The checks run on the CPU. Test with `tanbench run --device cuda`.")
