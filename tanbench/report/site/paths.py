"""Page paths, relative to the site's root directory."""

import re
from functools import lru_cache

from tanbench.report.html import make_file_stem
from tanbench.report.studies import Study
from tanbench.stats.ranking_groups import RankingGroup


def get_study_path(study: Study) -> str:
    """Return the path of the page of `study`."""
    key = study.groups[0].key
    return f"studies/{make_file_stem(study.name, hash_only=(key.suite, key.mapper, key.synthetic))}.html"


def get_group_path(group: RankingGroup) -> str:
    """Return the path of the page of `group`."""
    key = group.key
    return f"boards/{make_file_stem(key.study, key.scenario, key.track, hash_only=group.identifier)}.html"


def get_pair_script_path(group: RankingGroup, metric: str) -> str:
    """Return the path of the head-to-head data of `group` by `metric`."""
    return f"pairs/{make_file_stem(group.key.study, metric, hash_only=group.identifier)}.js"


@lru_cache(maxsize=4096)
def get_method_path(name: str) -> str:
    """Return the path of the page of the method `name`."""
    return f"methods/{make_file_stem(name)}.html"


def get_dataset_path(name: str) -> str:
    """Return the path of the page of the dataset `name`."""
    return f"datasets/{make_file_stem(name)}.html"


def is_web_address(text: str) -> bool:
    """Return whether `text` is an HTTP(S) URL. Merged records are untrusted, and may use other schemes."""
    return bool(re.fullmatch(r"https?://[^\s\x00-\x1f]+", text))
