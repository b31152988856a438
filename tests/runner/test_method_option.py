"""`run --method`."""

import pytest

from tanbench.api import InputError
from tests.helpers.suites import NUMBERS, plan_suite, run_suite, write_suite


@pytest.fixture
def suite(tmp_path):
    return write_suite(tmp_path, "cross", classifiers='["constant", "logistic"]', seeds="[1]")


@pytest.mark.parametrize("pattern", ["logistic", "logistic/none/source-auc", "log*"])
def test_method_is_selected_by_display_name_stored_name_or_glob(suite, pattern):
    assert list(plan_suite(suite, method=pattern).method) == ["logistic/none/source-auc"] * 2


def test_unknown_method_is_rejected(suite):
    with pytest.raises(InputError, match=r"--method matches no method .* constant/none/source-auc"):
        plan_suite(suite, method="xgboost")


def test_results_of_other_methods_are_kept(suite):
    expected = run_suite(suite).sql(NUMBERS)
    assert len(expected) == 4
    assert run_suite(suite, method="constant").sql(NUMBERS).equals(expected)
