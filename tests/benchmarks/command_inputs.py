"""Large inputs for the benchmark of commands, built by replicating small ones."""

import json
import os
import shutil
import tarfile
from pathlib import Path

import duckdb

import tanbench
from tanbench.library.suites import create_request
from tanbench.planning.plan import plan_suite
from tanbench.protocol.steps import iterate_lineage
from tanbench.store.model_store import ModelStore
from tanbench.store.record_files import read_record_file
from tanbench.store.score_store import get_scores_path
from tanbench.store.workspace import KEY_PATTERN
from tests.benchmarks.test_reading import BLOCK, zeek_log
from tests.helpers.suites import write_suite

_DATASET_NAMES, _CELLS_PER_SEED, _COMPUTED_SEED_COUNT = list("abcd"), 100, 2


def write_replicated_workspace(directory, cell_count):
    """Write suite.toml with `cell_count` cells, and its workspace. Two seeds are run, and then copied."""
    datasets = "".join(
        f'[datasets.{name}]\nplugin = "synthetic-flows"\nrows = 600\ncovariate_shift = {index}\n'
        for index, name in enumerate(_DATASET_NAMES)
    )
    suite = write_suite(
        directory, "in", "cross", 'fine-tune\nadapters = ["pooled", "target-only"]',
        'cross\nadapters = ["coral"]\nclassifiers = ["logistic"]', 'loco\npairs = [["a", "b"]]',
        datasets=datasets, names=_DATASET_NAMES, classifiers=["constant", "logistic"],
        seeds=f"{{ first = 0, count = {max(cell_count // _CELLS_PER_SEED, _COMPUTED_SEED_COUNT)} }}",
    )  # fmt: skip
    options = {"workspace": directory / "results", "quiet": True}
    tanbench.run(suite, seeds=_COMPUTED_SEED_COUNT, jobs=1, **options)
    request = create_request(suite, **options)
    workspace, models, plan = request.workspace, ModelStore(request.workspace), plan_suite(request)
    evaluations = {
        (cell.task.key, cell.method.name, cell.seed): cell.evaluation for cell in plan.iterate_cells()
    }
    # The key of the step that each pending step is a copy of.
    original_keys = {}
    for (task, method, seed), evaluation in evaluations.items():
        if seed < _COMPUTED_SEED_COUNT:
            continue
        original = evaluations[task, method, seed % _COMPUTED_SEED_COUNT]
        steps, original_steps = ([*iterate_lineage(item.fits), item] for item in (evaluation, original))
        new_keys = {old.key: new.key for old, new in zip(original_steps, steps, strict=True)}
        for old_key, new_key in new_keys.items():
            if new_key in original_keys:
                continue
            original_keys[new_key] = old_key
            body = read_record_file(workspace.find_record_file(old_key)).body
            record = json.loads(
                KEY_PATTERN.sub(lambda match, keys=new_keys: keys.get(match[0], match[0]), body)
            )
            workspace.write_pending_records(new_key, record.items())
            if "fit" in record:
                models.save(new_key, models.load(old_key))
            else:
                shutil.copyfile(get_scores_path(workspace, old_key), get_scores_path(workspace, new_key))
    assert not plan_suite(request).jobs
    tanbench.run(suite, **options)


def write_format_1_workspace(directory, cell_count):
    """Write the database of the format 1 fixture to `directory`, with about `cell_count` cells."""
    with tarfile.open(Path(__file__).parents[1] / "store" / "format1" / "fixture.tar.xz") as archive:
        archive.extractall(directory.parent / "fixture")
    (directory.parent / "fixture" / "workspace").rename(directory)
    with duckdb.connect(directory / "results.duckdb") as connection:
        copy_count = cell_count // connection.execute("SELECT count(*) FROM store.cell").fetchall()[0][0]
        connection.execute(f"""
            CREATE TEMP MACRO copy_key(key, n) AS left(md5(key || n), 24);
            INSERT INTO store.evaluation SELECT e.* REPLACE (copy_key(key, n) AS key)
            FROM store.evaluation e, range(1, {max(copy_count, 1)}) copies(n);
            INSERT INTO store.cell SELECT c.* REPLACE (
                copy_key(key, n) AS key, copy_key(evaluation, n) AS evaluation, seed + 10_000 * n AS seed
            ) FROM store.cell c, range(1, {max(copy_count, 1)}) copies(n)""")


def copy_workspace(source, destination):
    """Copy the database of the workspace `source` to `destination`, and link its other files."""

    def copy_file(source_path, destination_path):
        (shutil.copyfile if source_path.endswith(".duckdb") else os.link)(source_path, destination_path)

    shutil.copytree(source, destination, copy_function=copy_file)
    return destination


def write_zeek_log(path, flow_count):
    """Write `flow_count` flows to `path`: one generated block, repeated with a new source port each time."""
    header, body = zeek_log()
    rows = [line.split(b"\t", 4) for line in body.splitlines(keepends=True)]
    with path.open("wb") as file:
        file.write(header)
        for repeat in range(max(flow_count // BLOCK, 1)):
            file.writelines(b"\t".join([*row[:3], b"%d" % (1024 + repeat), row[4]]) for row in rows)
