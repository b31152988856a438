"""Golden outputs of the built-in scenarios, metrics and strategies, called without the core."""

import numpy as np

from tanbench.api import DatasetInfo, Labelled, Predictions, QueryContext, ScenarioContext, Split, Words
from tanbench.protocol.tasks import dump_definition
from tests.golden.test_methods import STREAMS, generate_rows, parametrize_builtins

DATASET = DatasetInfo(
    labelled=True,
    captures={"x": 600, "y": 400},
    families={"scan": 200, "flood": 100},
    time_range=(0, 86_400),
    list_periods=lambda seconds: [0, seconds],
)
ROWS = generate_rows(5, 2000, is_target=True)
MARGINS = np.round(ROWS.x.astype(float) @ [1.0, -0.5, 0.2, 0.0] - 1.5, 2)


@parametrize_builtins("scenario")
def test_scenario_output(golden, spec):
    tasks = spec.create_tasks(spec.params(), ScenarioContext({"a": DATASET, "b": DATASET}, Split()))
    output = [
        {"rows": dump_definition(task).replace('"', "'"), "fold": task.fold, "identity": repr(task.identity)}
        for task in tasks
    ]
    golden("scenario", spec.name, spec.version, output)


@parametrize_builtins("metric")
def test_metric_output(golden, spec):
    predictions = Predictions(ROWS.y, MARGINS, 0.0, probabilities=True, family=Words(ROWS.y, ["", "scan"]))
    golden("metric", spec.name, spec.version, spec.compute(spec.params(), predictions))


@parametrize_builtins("strategy")
def test_strategy_output(golden, spec):
    output = {}
    for name, queried_count, margins in (("no model", 0, None), ("model", 10, MARGINS[:200])):
        queried = np.arange(queried_count)
        context = QueryContext(
            ROWS.x[:200], queried, ROWS.y[queried], 8, STREAMS, lambda value=margins: value
        )
        output[name] = spec.select_rows(spec.params(), context)
    if spec.predict_labels:
        labelled = Labelled(ROWS.x[:40], ROWS.y[:40])
        output["pseudo-labels"] = spec.predict_labels(spec.params(), labelled, ROWS.x[40:100], STREAMS)
    golden("strategy", spec.name, spec.version, output)
