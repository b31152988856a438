"""A workspace's results. No connection stays open between calls, so a run is never kept waiting."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tanbench.api import InputError
from tanbench.library.paths import Location, OneOrMany, Plugins, open_workspace, parse_plugins, to_tuple
from tanbench.store.workspace import Workspace

if TYPE_CHECKING:
    import pandas as pd
    from duckdb import DuckDBPyConnection

    from tanbench.diagnostics.run import Report
    from tanbench.library.labels import Labeller
    from tanbench.store.exchange.merge import Merged
    from tanbench.store.queries import Snapshot


def open(workspace: Location | None = None) -> Results:
    """Return the results in the directory `workspace`."""
    return Results(open_workspace(workspace))


@dataclass(frozen=True)
class Results:
    """The commands that work on a workspace, as methods."""

    workspace: Workspace

    @contextmanager
    def connection(self, query: str = "") -> Iterator[DuckDBPyConnection]:
        """Yield a read-only connection. If `query` reads the view `scores`, its files are verified first."""
        from tanbench.store.ingest import open_read_connection

        with open_read_connection(self.workspace) as connection:
            if re.search(r"\bscores\b", query, re.IGNORECASE):
                from tanbench.store.stored_results import repair_scores_view

                repair_scores_view(connection, self.workspace)
            yield connection

    def sql(self, query: str, parameters: Sequence[Any] = ()) -> pd.DataFrame:
        """Return the rows of `query`, whose placeholders take `parameters`."""
        with self.connection(query) as connection:
            cursor = connection.execute(query, parameters)
            if cursor is None:
                raise InputError("the query is empty.")
            return cursor.df()

    @property
    def results(self) -> pd.DataFrame:
        """The view `results`."""
        return self.sql("FROM results ORDER BY ALL")

    def read_snapshot(self, study: OneOrMany = None, suite: str | None = None) -> Snapshot:
        """Return what reports need of `study` in `suite`. Either one may be left out, to read all."""
        from tanbench.store.queries import read_snapshot

        with self.connection() as connection:
            return read_snapshot(connection, to_tuple(study), suite)

    def leaderboard(
        self, *, study: OneOrMany = None, metric: str | None = None, method: str = "*"
    ) -> pd.DataFrame:
        """Return rows like those of `rankings`, for `study`, any `metric`, and names that match `method`."""
        import pandas as pd

        from tanbench.report.formats import build_leaderboard_rows
        from tanbench.report.selection import Selection

        return pd.DataFrame(build_leaderboard_rows(self.read_snapshot(study), Selection(metric, method)))

    def write_leaderboard(
        self,
        out: Location,
        *,
        format: str = "html",
        study: OneOrMany = None,
        metric: str | None = None,
        method: str = "*",
        docs_url: str | None = None,
        source_url: str | None = None,
        submit_url: str | None = None,
        max_figures: int | None = None,
    ) -> Path:
        """Write the site, or a paper's tables in `format`, to the directory `out`. Returns the file to open.

        `study`, `metric` and `method` are as in `leaderboard`. The site links to `docs_url`, `source_url`
        and `submit_url`, and has up to `max_figures` figures besides those of findings and main boards.
        """
        from tanbench.report.formats import write_leaderboard
        from tanbench.report.selection import Selection

        return write_leaderboard(
            self.read_snapshot(study),
            Selection(metric, method),
            Path(out),
            format,
            docs_url=docs_url,
            source_url=source_url,
            submit_url=submit_url,
            max_figures=max_figures,
        )

    def compare(self, a: str, b: str, *, study: OneOrMany = None, metric: str | None = None) -> pd.DataFrame:
        """Return the method `a` minus the method `b` by `metric`, with one row per task of `study`.

        The columns that start with `board_` hold the test of the mean over the tasks of the row's table.
        """
        import pandas as pd

        from tanbench.report.comparison import compare_methods

        comparisons = compare_methods(self.read_snapshot(study), self.workspace, (a, b), metric)
        return pd.DataFrame([row for comparison in comparisons for row in comparison.iterate_rows()])

    def score(
        self,
        method: str,
        dataset: str | pd.DataFrame,
        path: Location | pd.DataFrame | None = None,
        *,
        out: Location | None = None,
        **options: Any,
    ) -> pd.DataFrame | None:
        """Apply the trained `method` to the traffic at `path`, which is read as `dataset`.

        Either one may be a DataFrame. Returns a frame, or writes the file `out` in bounded memory.
        `options` are those of `tanbench score`.
        """
        from tanbench.library.score_output import write_score_file
        from tanbench.library.scoring import score_traffic

        with score_traffic(self.workspace, method, dataset, path, **options) as scored:
            if out is None:
                return scored.batches.read_all().to_pandas().astype({"file": str})
            write_score_file(scored.batches, Path(out))
        return None

    def labeller(self, plugins: Plugins = None) -> Labeller:
        """Return the commands under `tanbench label`, with `plugins` loaded."""
        from tanbench.library.labels import Labeller
        from tanbench.registry import Registry

        return Labeller(self.workspace, Registry(parse_plugins(plugins)))

    def export_model(self, method: str, out: Location, **options: Any) -> Path:
        """Write `method` to the ONNX file `out`, and return the path of its model card.

        `options` are those of `tanbench model export`.
        """
        from tanbench.library.model_export import export_detector

        return export_detector(self.workspace, method, out, **options)

    def diagnose(
        self,
        out: Location | None = None,
        *,
        study: OneOrMany = None,
        plugins: OneOrMany = None,
        jobs: int | None = None,
        quiet: bool = False,
        **selection: Any,
    ) -> Report:
        """Write a diagnosis to the directory `out`, and fill the views `diagnostics` and `findings`.

        `study`, `plugins`, `jobs`, `quiet` and `selection` are the options of `tanbench diagnose`.
        """
        from tanbench.diagnostics.cell_selection import CellFilter
        from tanbench.diagnostics.run import run_diagnostics

        return run_diagnostics(
            self.workspace,
            CellFilter(**selection),
            studies=to_tuple(study),
            output_directory=Path(out) if out else None,
            plugins=[Path(file) for file in to_tuple(plugins)],
            jobs=jobs,
            quiet=quiet,
        )

    def export(self, file: Location, *, study: OneOrMany = None) -> int:
        """Write the results of `study` to `file`, compressed if it ends in `.zst`. Return the cell count."""
        from tanbench.store.exchange.export import export_lines
        from tanbench.store.exchange.export_files import write_export
        from tanbench.store.ingest import require_no_pending_results
        from tanbench.store.queries import check_studies

        with self.connection() as connection:
            check_studies(connection, to_tuple(study))
            require_no_pending_results(self.workspace)
            lines = export_lines(connection, to_tuple(study))
        write_export(lines, Path(file))
        return sum(line.startswith('{"cell"') for line in lines)

    def merge(self, *sources: Location) -> Merged:
        """Add the results of `sources`, which are exports or other workspaces."""
        from tanbench.store.exchange.merge import merge_results

        return merge_results(self.workspace, [Path(source) for source in sources])

    def remove(
        self,
        *,
        suite: str | None = None,
        study: str | None = None,
        origin: str | None = None,
        dry_run: bool = False,
    ) -> int:
        """Delete the results and the history of `suite`, `study` or `origin`, unless `dry_run`.

        Returns the number of cells. Their artefacts stay until `clean`.
        """
        from tanbench.store.removal import Removal, remove_results

        return remove_results(self.workspace, Removal(suite, study, origin), dry_run=dry_run)

    def clean(self, *, history: bool = False, dry_run: bool = False) -> dict[str, tuple[int, int]]:
        """Free the artefacts that no result needs, unless `dry_run`. Returns their number and bytes, by kind.

        With `history`, the cells of that view are deleted, with their artefacts.
        """
        from tanbench.store.garbage_collection import free_artefacts
        from tanbench.store.removal import Removal, remove_results

        # The files go first, since the database may need their space.
        freed = free_artefacts(self.workspace, keep_history=not history, dry_run=dry_run)
        if history:
            remove_results(self.workspace, Removal(history_only=True), dry_run=dry_run)
        return freed
