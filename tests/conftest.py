import os
import subprocess
import sys
from pathlib import Path

import pytest

from tanbench.execution import local, process
from tanbench.runner import worker
from tests.helpers.golden import GoldenStore

#: The only skip reasons that `TANBENCH_REQUIRE_PACKAGES` allows. No package can supply these.
ALLOWED_SKIP_REASONS = ("real traffic is needed", "no GPU")
#: The tests in these directories of `tests` run their jobs in the test's process.
INLINE_DIRECTORIES = ("labelling", "manual", "protocol", "store")


class InlineProcess:
    """Replaces a worker process, whose start costs more than the fits of these tests."""

    def submit(self, function, *arguments):
        if function is not local.preload_module:
            worker._state.clear()
            function(*arguments)

    def call(self, function, *arguments):
        return function(*arguments)

    def kill(self):
        pass

    def close(self):
        pass


@pytest.fixture(scope="module", autouse=True)
def _inline_workers(request):
    with pytest.MonkeyPatch.context() as patch:
        if request.path.parent.name in INLINE_DIRECTORIES:
            patch.setattr(local, "WorkerProcess", InlineProcess)
            patch.setattr(process, "WorkerProcess", InlineProcess)
            patch.setattr(worker._Worker, "_watch_memory", lambda _: None)
        yield


def pytest_addoption(parser):
    parser.addoption("--update-golden", action="store_true", help="record golden outputs of new versions")


def is_package_missing(report):
    is_skipped = report.skipped and isinstance(report.longrepr, tuple)
    return is_skipped and not any(allowed in report.longrepr[2] for allowed in ALLOWED_SKIP_REASONS)


def fail_if_package_is_missing(report):
    if os.environ.get("TANBENCH_REQUIRE_PACKAGES") and is_package_missing(report):
        report.outcome, report.longrepr = "failed", f"TANBENCH_REQUIRE_PACKAGES is set. {report.longrepr[2]}"
    return report


def pytest_terminal_summary(terminalreporter):
    """List the tests that lacked a package in the file `TANBENCH_SKIP_LIST`, for `pytest @FILE`."""
    if path := os.environ.get("TANBENCH_SKIP_LIST"):
        reports = filter(is_package_missing, terminalreporter.stats.get("skipped", ()))
        Path(path).write_text("\n".join(sorted({report.nodeid.partition("[")[0] for report in reports})))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return fail_if_package_is_missing((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return fail_if_package_is_missing((yield))


@pytest.fixture(scope="session")
def golden(pytestconfig):
    """`golden(kind, name, version, output, rtol=, atol=)` compares `output` with the stored one."""
    return GoldenStore(record_new_versions=pytestconfig.getoption("--update-golden"))


@pytest.fixture(scope="session")
def shared():
    directory = os.environ.get("TANBENCH_TEST_DATA")
    if not directory or not Path(directory, "data").is_dir():
        pytest.skip("real traffic is needed: set TANBENCH_TEST_DATA to the directory that holds data/")
    return Path(directory).absolute()


@pytest.fixture(scope="session", autouse=True)
def _isolated_environment(tmp_path_factory):
    """Keep tests from the user's key, workspace and data. Warnings are errors in child processes too."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TANBENCH_KEY_FILE", str(tmp_path_factory.mktemp("key") / "key"))
        patch.setenv("PYTHONWARNINGS", "error::FutureWarning,error::DeprecationWarning,error::RuntimeWarning")
        for name in ("TANBENCH_WORKSPACE", "TANBENCH_DATA"):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture(scope="session")
def cli():
    """Run `tanbench` in a subprocess, and check its exit status and that no library warned."""

    def run_command(*arguments, cwd=None, status=0, stdin=""):
        command = [sys.executable, "-m", "tanbench", *map(str, arguments)]
        process = subprocess.run(command, cwd=cwd, capture_output=True, text=True, input=stdin)
        assert "Traceback" not in process.stderr, process.stderr
        assert "UserWarning" not in process.stderr, process.stderr
        assert process.returncode == status, process.stderr
        return process

    return run_command


@pytest.fixture(scope="session")
def quickstart(tmp_path_factory, _isolated_environment):
    """The directory of a workspace in which the quickstart has run. Copy it before changing it."""
    import tanbench

    workspace = tmp_path_factory.mktemp("quickstart")
    tanbench.run("quickstart", workspace=workspace, quiet=True)
    return workspace
