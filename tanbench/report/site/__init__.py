"""The leaderboard as a static site. All values are computed here; scripts only sort, filter and toggle."""

import warnings
from collections.abc import Sequence
from functools import partial

from tanbench.registry import Registry
from tanbench.report.display_names import create_display_names
from tanbench.report.figures import iterate_group_charts, make_chart_stem, select_charts
from tanbench.report.figures.chart import Chart
from tanbench.report.figures.ranking_groups import iterate_critical_difference_charts
from tanbench.report.html import HtmlReport
from tanbench.report.selection import Selection
from tanbench.report.site import catalogue, limits, paths
from tanbench.report.site.findings import FINDERS, Finding
from tanbench.report.site.group_page import GroupPage
from tanbench.report.site.head_to_head import compute_pair_limits
from tanbench.report.site.limits import SiteLimitWarning
from tanbench.report.site.options import SiteOptions
from tanbench.report.site.row_verdicts import LEGEND_NOTES
from tanbench.report.site.study_page import StudyPage
from tanbench.report.studies import Study, create_studies
from tanbench.report.tables import format_interval
from tanbench.report.task_kinds import has_queries, is_plain_transfer
from tanbench.stats.ranking import RankingEntry
from tanbench.stats.ranking_groups import RankingGroup
from tanbench.store.queries import Snapshot


def _describe_scenarios(snapshot: Snapshot, groups: Sequence[RankingGroup]) -> dict[str, str]:
    """Return the summary of each scenario of `groups`: from `snapshot`, or else from the installed plugin."""
    summaries = {
        name: record["summary"] for (kind, name), record in snapshot.plugins.items() if kind == "scenario"
    }
    names = dict.fromkeys(group.key.scenario for group in groups)
    # Exports of format 1 have no records of scenarios.
    if names.keys() - summaries.keys():
        installed = {plugin.spec.name: plugin.spec.summary for plugin in Registry().list_plugins("scenario")}
        summaries = installed | summaries
    return {name: summaries.get(name, "") for name in names}


def _select_groups(snapshot: Snapshot, selection: Selection) -> tuple[list[RankingGroup], list[str]]:
    """Select the ranking groups that get a page, round-robin so that a large study displaces no other."""
    all_groups = selection.get_groups(snapshot)
    indexed_groups = [
        (index, group)
        for study in create_studies(snapshot, selection, all_groups)
        for index, group in enumerate(study.groups_by_relevance)
    ]
    selected = [group for _, group in sorted(indexed_groups, key=lambda pair: pair[0])[: limits.MAX_GROUPS]]
    identifiers = {group.identifier for group in selected}
    selected = [group for group in all_groups if group.identifier in identifiers]
    return selected, limits.report_truncation(len(selected), len(all_groups), "boards", limits.STUDY_HINT)


def _collect_method_results(
    studies: Sequence[StudyPage],
) -> dict[str, list[tuple[GroupPage, RankingEntry | None]]]:
    """Return each method's ranking group pages and entries, with methods ordered by their best rank."""
    entries_by_method: dict[str, list[tuple[GroupPage, RankingEntry | None]]] = {}
    for page in (page for overview in studies for page in overview.group_pages):
        if page.group.key.labelled:
            for entry in page.study.get_displayed_entries(page.study.get_ranking(page.group)):
                entries_by_method.setdefault(entry.method.name, []).append((page, entry))
        else:
            for name in filter(
                page.study.selection.includes_method, (method.name for method in page.group.methods)
            ):
                entries_by_method.setdefault(name, []).append((page, None))

    def get_sort_key(name: str) -> tuple[float, str]:
        return min((entry and entry.position) or float("inf") for _, entry in entries_by_method[name]), name

    return {name: entries_by_method[name] for name in sorted(entries_by_method, key=get_sort_key)}


def _draw_figures(pages: HtmlReport, overviews: Sequence[StudyPage], max_count: int) -> None:
    """Add to `pages` the featured charts of `overviews`, and up to `max_count` of their other charts."""
    overviews_by_study = {id(overview.study): overview for overview in overviews}

    def add_chart(study: Study, chart: Chart) -> None:
        images, stem = overviews_by_study[id(study)].images, make_chart_stem(study, chart)
        if stem not in images:
            images[stem] = chart, pages.add_figure(f"img/{stem}.svg", chart.draw())

    for overview in (overview for overview in overviews if overview.is_featured):
        study, main_group = overview.study, overview.group_pages[0].group
        for chart in (
            *(finding.chart for finding in overview.findings if finding),
            *iterate_group_charts(study, main_group),
            *(iterate_critical_difference_charts(study, main_group) if main_group.key.labelled else ()),
        ):
            add_chart(study, chart)
    selected_charts, is_truncated = select_charts(
        [overview.study for overview in overviews],
        max_count,
        include_seeds=False,
        excluded_stems={stem for overview in overviews for stem in overview.images},
    )
    for study, chart in selected_charts:
        add_chart(study, chart)
    if is_truncated:
        warnings.warn(
            f"Only {max_count:,} figures are drawn besides those of findings and main boards. Raise "
            "--max-figures to draw the others.",
            SiteLimitWarning,
            stacklevel=2,
        )


def _list_answers(overviews: Sequence[StudyPage]) -> list[list[tuple[StudyPage, Finding]]]:
    """Return, for each question that any of `overviews` answers, the findings in the order of the studies.

    Active learning on real data comes first, since a budget per class assumes that the classes are known.
    """

    def is_deferred(answer: tuple[StudyPage, Finding]) -> bool:
        return answer[1].group.key.synthetic or not has_queries(answer[1].group.key)

    answers = [
        [(overview, finding) for overview in overviews if (finding := overview.findings[index])]
        for index in range(len(FINDERS))
    ]
    return [sorted(findings, key=is_deferred) for findings in answers if findings]


def build_site(snapshot: Snapshot, selection: Selection, options: SiteOptions) -> HtmlReport:
    """Render the site for the `selection` of `snapshot`, with the publisher's `options`."""
    groups, notes = _select_groups(snapshot, selection)
    studies = create_studies(snapshot, selection, groups)
    overviews = [StudyPage(study, index < limits.MAX_FEATURED_STUDIES) for index, study in enumerate(studies)]
    pages = HtmlReport(__name__)
    pages.add_assets(__name__)
    _draw_figures(pages, overviews, options.figure_limit)

    results = _collect_method_results(overviews)
    all_datasets = catalogue.collect_dataset_uses(snapshot, studies)
    methods = sorted(list(results)[: limits.MAX_PAGES])
    datasets = dict(list(all_datasets.items())[: limits.MAX_PAGES])
    max_metric_count = limits.compute_max_metric_count(groups)
    metric_count = max((len(study.metric_info) for study in studies), default=0)
    notes += [
        *limits.report_truncation(
            limits.MAX_FEATURED_STUDIES, len(studies), "studies' findings", limits.STUDY_HINT
        ),
        *limits.report_truncation(len(methods), len(results), "methods' pages", limits.METHOD_HINT),
        *limits.report_truncation(len(datasets), len(all_datasets), "datasets' pages", limits.STUDY_HINT),
        *limits.report_truncation(
            max_metric_count,
            metric_count,
            "metrics",
            "Build the site with --metric or --study to see others.",
        ),
    ]
    if selection.method != "*":
        notes.append(
            f"Only methods that match {selection.method} are shown. Ranks and ties count the others too."
        )

    display_names = create_display_names(results)
    add_page = partial(
        pages.add_page,
        paths=paths,
        limits=limits,
        limit_notes=notes,
        options=options,
        method_pages=set(methods),
        display_names=display_names,
        dataset_pages=datasets,
        format_interval=format_interval,
        format_run_command=catalogue.format_run_command,
        is_plain_transfer=is_plain_transfer,
        legend=LEGEND_NOTES,
        quote_argument=catalogue.quote_argument,
    )
    main_page = next(
        (overview.group_pages[0] for overview in overviews if overview.group_pages[0].leader), None
    )
    add_page(
        "index.html",
        "index.html",
        title="Leaderboard",
        studies=overviews,
        answers_by_question=_list_answers(overviews),
        main_page=main_page,
    )
    pair_limits = compute_pair_limits(groups, max_metric_count)
    for overview in overviews:
        add_page(
            paths.get_study_path(overview.study), "study.html", title=overview.study.title, overview=overview
        )
        for page in overview.group_pages:
            add_page(
                paths.get_group_path(page.group),
                "group.html",
                title=f"{overview.study.title}: {overview.study.format_title(page.group)}",
                page=page,
                sections=page.build_sections(max_metric_count) if page.group.key.labelled else [],
                images=[
                    (chart, image) for chart, image in overview.images.values() if chart.group is page.group
                ],
                pair_scripts=page.add_pair_scripts(pages, pair_limits),
            )
    uses = catalogue.collect_method_uses(snapshot, studies, methods)
    for name in methods:
        add_page(
            paths.get_method_path(name),
            "method.html",
            title=display_names[name],
            name=name,
            uses=uses[name],
            results=results[name],
        )
    for name, versions in datasets.items():
        add_page(paths.get_dataset_path(name), "dataset.html", title=name, uses=versions)
    add_page("methods.html", "methods.html", title="Methods", uses=uses)
    add_page("datasets.html", "datasets.html", title="Datasets")
    meanings = {
        flag.name: flag.meaning
        for study in studies
        for group in study.groups
        for flag in study.get_flags(group)
    }
    add_page(
        "reading.html",
        "reading.html",
        title="How to read",
        meanings=sorted(meanings.items()),
        scenarios=_describe_scenarios(snapshot, groups),
    )
    return pages
