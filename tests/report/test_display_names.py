"""Display names of methods."""

import random
from itertools import product

import pytest

from tanbench.api import InputError
from tanbench.report.comparison import resolve_method_name
from tanbench.report.display_names import create_display_names, shorten_method_name


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("xgboost/none/source-auc", "xgboost"),
        ("mlp/dann/source-auc", "mlp/dann"),
        ("mlp/none/r3", "mlp/none/r3"),
        ("mlp/none/source-auc[delta=1]", "mlp/none/source-auc[delta=1]"),
        ("mlp/none-of-these/source-auc", "mlp/none-of-these"),
        ("xgboost/pooled/source-auc/margin", "xgboost/pooled/margin"),
        ("xgboost/none/source-auc/netflow8", "xgboost/netflow8"),
        ("xgboost/none/source-auc~0a1b2c", "xgboost~0a1b2c"),
        ("none/none/source-auc", "none"),
        ("my-labels", "my-labels"),
    ],
)
def test_only_default_parts_are_omitted(name, expected):
    assert shorten_method_name(name) == expected


def test_colliding_methods_keep_stored_names():
    names = ["mlp/dann/r3", "mlp/dann/source-auc/r3", "mlp/none/source-auc"]
    assert list(create_display_names(names).values()) == [*names[:2], "mlp"]


def test_display_names_are_unique_and_resolve_to_stored_names():
    labels, rng = ("none", "source-auc", "x"), random.Random(0)
    all_names = ["/".join(parts) for length in (3, 4, 5) for parts in product(labels, repeat=length)]
    for _ in range(30):
        names = rng.sample(all_names, rng.randint(1, 80))
        display_names = create_display_names(names)
        assert [resolve_method_name(display_names[name], set(names)) for name in names] == names


def test_ambiguous_short_name_is_rejected():
    with pytest.raises(InputError, match="no method named 'mlp/x'"):
        resolve_method_name("mlp/x", {"mlp/x/r3", "mlp/x/last"})
