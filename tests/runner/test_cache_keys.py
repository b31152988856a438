"""Edits that can change a result invalidate the cache, and comments do not."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import ClassVar

import pytest
from pydantic import Field

import tanbench
import tanbench_builtin
from tanbench.api import ClassifierSpec, MapperSpec, Params
from tanbench.data.datasets import Dataset
from tanbench.data.table_cache import load_table
from tanbench.registry import Registry, create_plugin_config
from tests.helpers.suites import REGISTRY, run_suite, write_suite, write_table

PLUGIN = """
from pathlib import Path
from plugin_library import Net
from tanbench.api import ClassifierSpec, MapperSpec, hookimpl

DECLARED_FILE = Path(__file__).with_name("declared.txt")
UNDECLARED_FILE = Path(__file__).with_name("undeclared.txt")

class Model:
    def __init__(self, sign):
        self.sign = sign
    def score(self, x):
        return self.sign * x[:, 0]

def fit(params, training):
    import editable_package

    file_signs = int(DECLARED_FILE.read_text()) * int(UNDECLARED_FILE.read_text())
    return Model(Net.SIGN * editable_package.SIGN * file_signs)

@hookimpl
def tanbench_classifiers():
    return [ClassifierSpec(name="signed", fit=fit, data_files=[DECLARED_FILE])]
"""
FILES = {
    "plugin/signed.py": PLUGIN,
    "plugin/plugin_library/__init__.py": "",
    "plugin/plugin_library/Net.py": "SIGN = +1",
    "plugin/declared.txt": "+1",
    "plugin/undeclared.txt": "+1",
    "checkout/editable_package/__init__.py": "SIGN = +1",
    "checkout/editable_package-1.0.dist-info/METADATA": "Name: editable-package\nVersion: 1.0",
}


@pytest.fixture
def suite(tmp_path, monkeypatch):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path / "checkout")
    write_table(tmp_path, "a", value=[0, 1] * 50, label=[0, 1] * 50)
    datasets = '[datasets.a]\nplugin = "feature-table"\nfeatures = ["value"]'
    yield write_suite(
        tmp_path,
        "in",
        datasets=datasets,
        names=["a"],
        mapper='"identity"',
        classifiers=["signed", "one-rule"],
    )
    for name in ("plugin_library", "plugin_library.Net"):
        sys.modules.pop(name, None)


def test_edit_to_any_input_of_plugin_retrains_it(suite):
    plugin_file = suite.parent / "plugin/signed.py"

    def run_after_edit(name):
        (suite.parent / name).write_text(FILES[name].replace("+1", "-1"))
        return get_roc_auc(run_suite(suite, plugins=plugin_file))

    def get_roc_auc(results):
        return results.results.query("classifier == 'signed'")["roc_auc"].item()

    assert get_roc_auc(run_suite(suite, plugins=plugin_file)) == 1
    assert run_after_edit("plugin/plugin_library/Net.py") == 0
    assert run_after_edit("checkout/editable_package/__init__.py") == 1
    assert run_after_edit("plugin/declared.txt") == 0
    assert run_after_edit("plugin/undeclared.txt") == 0
    forced = run_suite(suite, plugins=plugin_file, force=True)
    assert get_roc_auc(forced) == 1
    assert get_roc_auc(run_suite(suite, plugins=plugin_file)) == 1
    scores = forced.sql("SELECT score FROM scores WHERE method LIKE 'signed/%' AND attack")
    assert scores["score"].min() > 0


def test_comment_in_every_module_retrains_nothing(suite):
    directory = suite.parent
    run_suite(suite, plugins=directory / "plugin/signed.py")
    for package in (tanbench, tanbench_builtin):
        copy = directory / "checkout" / package.__name__
        shutil.copytree(Path(package.__file__).parent, copy, ignore=shutil.ignore_patterns("__pycache__"))
    for path in directory.rglob("*.py"):
        path.write_bytes(b"# A comment.\n" + path.read_bytes())
    script = f"""
import tanbench, tanbench_builtin
assert all("checkout" in package.__file__ for package in (tanbench, tanbench_builtin))
cells = tanbench.plan({str(suite)!r}, workspace="w", data_dir=".", plugins="plugin/signed.py", quiet=True)
print(cells["cached"].tolist())
"""
    environment = os.environ | {"PYTHONPATH": str(directory / "checkout")}
    output = subprocess.check_output(
        [sys.executable, "-c", script], cwd=directory, env=environment, text=True
    )
    assert output.strip() == "[True, True]"


def test_missing_data_file_is_refused(suite):
    (suite.parent / "plugin/declared.txt").unlink()
    with pytest.raises(tanbench.InputError, match=r"declared\.txt in data_files, which does not exist"):
        run_suite(suite, plugins=suite.parent / "plugin/signed.py")


def test_parameters_with_alias_or_set_reach_worker_unchanged():
    class AliasParams(Params):
        weight: float = Field(1.0, alias="lambda")
        names: frozenset[str] = frozenset("abcdef")

    registry = Registry([ClassifierSpec(name="alias", fit=print, params=AliasParams)])
    config = create_plugin_config(registry.get("classifier", "alias"), {"lambda": 2.0})
    assert config.resolve(registry)[1].weight == 2
    assert config.matches(registry) and not replace(config, key="other").matches(registry)


def compute_digest(**fields):
    return Registry([ClassifierSpec(name="live", **fields)]).get("classifier", "live").code.digest


def test_class_variable_of_parameters_is_in_key_of_spec_object():
    def create_params_class(value):
        class LayerParams(Params):
            LAYER_COUNT: ClassVar[int] = value

        return LayerParams

    digests = [compute_digest(fit=print, params=create_params_class(value)) for value in (1, 1, 2)]
    assert digests[0] == digests[1] != digests[2]


def test_spec_object_with_cached_function_is_refused_by_name():
    @cache
    def load_weights():
        pass

    with pytest.raises(tanbench.InputError, match="load_weights cannot be pickled"):
        compute_digest(fit=lambda *_: load_weights())


def test_nfstream_version_is_in_key_of_pcap_flows():
    nfstream = pytest.importorskip("nfstream")
    assert REGISTRY.get("dataset", "pcap-flows").code.libraries["nfstream"] == nfstream.__version__


def test_nfdump_upgrade_invalidates_cached_table(tmp_path, monkeypatch):
    write_table(tmp_path, "a", ts=["2024-01-01 00:00:00"], td=[1.0], ipkt=[1], ibyt=[40])
    monkeypatch.setenv("PATH", str(tmp_path))
    dataset, directories = Dataset.define("a", {"plugin": "nfdump"}, REGISTRY), set()
    for version in ("1.7", "1.7.1"):
        (tmp_path / "nfdump").write_text(version)
        (tmp_path / "nfdump").chmod(0o755)
        directories.add(load_table(dataset, dataset.locate(tmp_path), tmp_path / "tables").directory)
    assert len(directories) == 2


def test_mapper_declarations_for_diagnosis_do_not_change_its_key():
    digests = {
        Registry([MapperSpec(name="live", table="flows", map=max, **fields)])
        .get("mapper", "live")
        .code.digest
        for fields in ({}, {"categorical": ["port"], "denominators": {"rate": "duration"}})
    }
    assert len(digests) == 1
