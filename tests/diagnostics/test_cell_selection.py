import pytest

from tanbench.api import InputError
from tanbench.diagnostics.cell_selection import CellFilter, select_cells


def query_selected_cells(results, study, **filters):
    keys = [selected.cell for selected in select_cells(results.read_snapshot(study), CellFilter(**filters))]
    return results.results.set_index("cell").loc[keys]


def test_default_selects_leader_once_per_pair(results):
    cells = query_selected_cells(results, "tabular")
    assert sorted(cells.target) == ["benign", "duplicated", "shifted", "tiny", "unlabelled"]
    assert set(cells.scenario) == {"cross"} and set(cells.seed) == {1}
    assert set(cells[cells.target != "tiny"].classifier) == {"logistic"}


def test_leader_is_selected_with_its_control(results):
    means = results.sql("FROM results WHERE study = 'neural'").groupby("method").roc_auc.mean()
    assert "/dann/" in means.idxmax()
    leader, control = query_selected_cells(results, "neural").method
    assert (means[leader], control) == (means.max(), "mlp/none/source-auc")


def test_best_adapted_method_is_added_when_the_control_leads(results):
    snapshot = results.read_snapshot("neural")
    columns = snapshot.cells.columns
    columns["roc_auc"] = (columns["method"] == "mlp/none/source-auc") + 0.5 * (
        columns["method"] == "mlp/dann/r3"
    )
    keys = [selected.cell for selected in select_cells(snapshot, CellFilter())]
    methods = list(results.results.set_index("cell").loc[keys].method)
    assert methods == ["mlp/none/source-auc", "mlp/dann/r3"]


def test_glob_selects_every_matching_method(results):
    cells = query_selected_cells(results, "neural", method="*/dann/*", seed=2)
    assert sorted(cells.selector) == ["loose", "r3", "source-auc"] and set(cells.seed) == {2}


def test_worst_fold_is_selected_by_default(results):
    folds = results.sql("FROM results WHERE scenario = 'loco' AND classifier = 'logistic'")
    means = folds.groupby("fold").roc_auc.mean()
    assert list(query_selected_cells(results, "tabular", scenario="loco").fold) == [means.idxmin()]
    assert list(query_selected_cells(results, "tabular", fold=means.idxmax()).fold) == [means.idxmax()]


@pytest.mark.parametrize(
    ("filters", "message"),
    [
        ({"target": "shfited"}, "Did you mean 'shifted'"),
        ({"seed": 9}, "Choose from: 1, 2"),
        ({"method": "x*"}, "--method"),
    ],
)
def test_unmatched_filter_suggests_valid_values(results, filters, message):
    with pytest.raises(InputError, match=message):
        select_cells(results.read_snapshot(), CellFilter(**filters))
