import numpy as np
import pandas as pd
import pytest

import tanbench
from tanbench.diagnostics.panel_builder import PanelBuilder
from tanbench.diagnostics.results import Panel, PanelUnavailableError
from tanbench.diagnostics.worker import SECTIONS
from tests.helpers.diagnoses import load_context

FEATURES = 'plugin = "feature-table"\nfeatures = ["signal", "moved", "port", "flat", "<i>$noise$"]'
LABELLED = f'{FEATURES}\ncolumns = {{ label = "label", capture = "capture" }}'
SUITE = f"""
[datasets.origin]
{LABELLED}
[datasets.shifted]
{LABELLED}
[datasets.benign]
{LABELLED}
[datasets.tiny]
{LABELLED}
[datasets.duplicated]
{LABELLED}
[datasets.unlabelled]
{FEATURES}
path = "shifted"
ignore_labels = true
[datasets.wired]
plugin = "synthetic-flows"
rows = 500
[datasets.radio]
plugin = "synthetic-flows"
rows = 500
covariate_shift = 2.0

[[study]]
name = "tabular"
datasets = ["origin", "shifted", "benign", "tiny", "duplicated", "unlabelled"]
mapper = "identity"
seeds = [1, 2]
classifiers = ["logistic", "constant"]
threshold = "source-f1"
[[study.scenario]]
kind = "in"
datasets = ["origin"]
[[study.scenario]]
kind = "cross"
pairs = [
  ["origin", "shifted"], ["origin", "benign"], ["origin", "tiny"], ["origin", "duplicated"],
  ["origin", "unlabelled"],
]
target_split = {{ unlabelled = 0.5, test = 0.5 }}
[[study.scenario]]
kind = "loco"
pairs = [["origin", "shifted"]]

[[study]]
name = "neural"
datasets = ["wired", "radio"]
mapper = "flow-core"
scaling = "log-standard"
seeds = [1, 2]
classifiers = [{{ name = "mlp", hidden = [8], batch_size = 32, epochs = 8, learning_rate = 0.01 }}]
adapters = ["none", "dann"]
selectors = ["source-auc", "r3", {{ name = "r3", label = "loose", delta = 0.05 }}]
oracle = true
[[study.scenario]]
kind = "cross"
pairs = [["wired", "radio"]]

[[study]]
name = "pseudo-labels"
datasets = ["wired", "radio"]
mapper = "flow-core"
seeds = [1]
classifiers = [{{ name = "mlp", hidden = [8], epochs = 1 }}]
adapters = ["self-training"]
[[study.scenario]]
kind = "cross"
pairs = [["radio", "wired"]]
"""


def generate_traffic(rng, row_count, attack_fraction, *, is_target):
    """Generate rows. `port` determines the label on the source only, and `moved` is shifted on the target."""
    y = (np.arange(row_count) % 10 < 10 * attack_fraction).astype(int)
    ports = np.where(
        y if not is_target else rng.random(row_count) < 0.7 * y + 0.1, 443, rng.choice([22, 8080], row_count)
    )
    return pd.DataFrame({
        "signal": rng.normal(2.0 * y), "moved": rng.normal(0.5 * y + 6 * is_target), "port": ports, "flat": 7,
        "<i>$noise$": rng.normal(size=row_count), "label": y,
        "capture": rng.choice(["a", "b", "<c>"], row_count),
    })  # fmt: skip


@pytest.fixture(scope="session")
def results(tmp_path_factory, _isolated_environment):
    directory, rng = tmp_path_factory.mktemp("tabular"), np.random.default_rng(0)
    tables = {
        "origin": generate_traffic(rng, 600, 0.3, is_target=False),
        "shifted": generate_traffic(rng, 480, 0.3, is_target=True),
        "benign": generate_traffic(rng, 100, 0, is_target=True),
        "tiny": generate_traffic(rng, 6, 0.3, is_target=True),
    }
    # Resample 20 source rows with replacement, and flip 20% of the labels.
    duplicates = tables["origin"].head(20).sample(400, replace=True, random_state=0)
    tables["duplicated"] = duplicates.assign(label=duplicates["label"] ^ (rng.random(400) < 0.2))
    for name, table in tables.items():
        (directory / name).mkdir()
        table.to_csv(directory / name / "rows.csv", index=False)
    (directory / "suite.toml").write_text(SUITE)
    tanbench.run(directory / "suite.toml", workspace=directory / "w", data_dir=directory, quiet=True)
    return tanbench.open(directory / "w")


@pytest.fixture(scope="session")
def create_context(results):
    snapshot = results.read_snapshot()

    def create(target, method="logistic", **filters):
        return load_context(results, snapshot, method=method, target=target, **filters)

    return create


@pytest.fixture(scope="session")
def build_panel(tmp_path_factory):
    """Return a function that builds one panel in this process, without rendering its figures."""
    default_directory = tmp_path_factory.mktemp("figures")
    functions = {name: function for steps in SECTIONS.values() for name, _, function in steps}

    def build(context, name, output_directory=default_directory):
        panel = Panel(name, "", name)
        with pytest.MonkeyPatch.context() as patch:
            for renderer in ("to_svg", "to_pdf"):
                patch.setattr(f"tanbench.diagnostics.panel_builder.{renderer}", lambda _: b"")
            try:
                functions[name](context, PanelBuilder(panel, output_directory, synthetic=False))
            except PanelUnavailableError as reason:
                panel.reasons.append(str(reason))
        return panel

    return build
