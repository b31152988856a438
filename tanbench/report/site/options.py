"""The settings of a site that its publisher chooses."""

import re
from dataclasses import dataclass

from tanbench.api import InputError
from tanbench.report.site import limits
from tanbench.report.site.paths import is_web_address

#: No scheme, host or backslash, so that a browser resolves it against the site's root.
_RELATIVE_PATH = re.compile(r"[^/\\:\s\x00-\x1f][^\\:\s\x00-\x1f]*")


@dataclass(frozen=True)
class SiteOptions:
    """Each link is an HTTP(S) URL, or a path relative to the site's root. An unset one is omitted."""

    docs_url: str | None = None
    source_url: str | None = None
    submit_url: str | None = None
    #: The number of figures, besides those of findings and main boards. None for the default.
    max_figures: int | None = None

    def __post_init__(self) -> None:
        """Raise `InputError` if a link or `max_figures` is invalid."""
        for name in ("docs_url", "source_url", "submit_url"):
            url = getattr(self, name)
            if url and not (is_web_address(url) or _RELATIVE_PATH.fullmatch(url)):
                raise InputError(
                    f"--{name.replace('_', '-')} must be an http(s) URL or a path relative to the "
                    f"site, not {url!r}."
                )
        if self.max_figures is not None and self.max_figures < 0:
            raise InputError(f"--max-figures must be 0 or more, not {self.max_figures}.")

    @property
    def figure_limit(self) -> int:
        """`max_figures`, or its default."""
        return limits.MAX_FIGURES if self.max_figures is None else self.max_figures

    def list_links(self, root: str) -> list[tuple[str, str]]:
        """Return the text and URL of each link, for a page whose path to the site's root is `root`."""
        links = {"Docs": self.docs_url, "Source": self.source_url, "Submit results": self.submit_url}
        return [(text, url if is_web_address(url) else root + url) for text, url in links.items() if url]
