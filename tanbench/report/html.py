"""HTML pages that open from disk and request nothing from outside.

    pages = HtmlReport("tanbench.diagnostics")   # also loads tanbench/diagnostics/templates/
    chart = pages.add_figure(f"img/{make_file_stem(name)}.svg", figure)
    pages.add_page("index.html", "diagnosis.html", title="Diagnosis", chart=chart, tables=tables)
    pages.write(output_directory, owner="diagnosis")

A template extends `base.html`, which takes `title` and has the blocks `head`, `nav`, `main` and `footer`:

    {% extends "base.html" %}{% import "components.html" as components with context %}
    {% block main %}
    <h1>{{ title }}</h1>{{ components.badges(["SYNTHETIC"]) }}
    <div class="grid">{{ components.image(chart, "What it shows.") }}</div>
    {% for table in tables %}{{ components.table(table) }}{% endfor %}
    {% endblock %}

Every value is escaped. `root` is the relative path to the root directory. The filters `format_number` and
`format_count` come from `tanbench.report.tables`. Pages must not contain inline scripts.
"""

import hashlib
import re
from dataclasses import dataclass
from functools import cache
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from tanbench.report.output_directory import write_files
from tanbench.report.tables import format_count, format_number

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PIXELS_PER_INCH = 96


def make_file_stem(*names: str, hash_only: object = ()) -> str:
    """Return a file stem that is safe on every file system and in URLs: a slug of `names` and a hash.

    `hash_only` affects the hash but not the slug.
    """
    slug = re.sub(r"[^a-z0-9]+", "-", " ".join(names).lower())[:60].strip("-")
    return f"{slug or 'x'}-{hashlib.sha256(ascii((names, hash_only)).encode()).hexdigest()[:8]}"


@cache
def get_environment(*packages: str) -> Environment:
    """Return a Jinja environment that loads the `templates` of `packages`, then the shared templates."""
    jinja_environment = Environment(
        loader=ChoiceLoader([PackageLoader(package) for package in (*packages, "tanbench.report")]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
    )
    jinja_environment.filters |= {"format_number": format_number, "format_count": format_count}
    return jinja_environment


@dataclass(frozen=True)
class ImageFile:
    """The path and pixel size of a figure's file, for the `components.image` macro."""

    path: str
    width: int
    height: int

    @classmethod
    def from_inches(cls, path: str, width: float, height: float) -> ImageFile:
        """Describe the file at `path`, whose `width` and `height` are in inches."""
        return cls(path, round(width * _PIXELS_PER_INCH), round(height * _PIXELS_PER_INCH))


class HtmlReport:
    """The files of a report, keyed by relative path and held in memory until `write` is called."""

    def __init__(self, *packages: str) -> None:
        self._environment = get_environment(*packages)
        self.files: dict[str, bytes] = {}
        self.add_assets("tanbench.report")

    def add_assets(self, package: str) -> None:
        """Add the style sheets and scripts in the `static` directory of `package`."""
        for file in (resources.files(package) / "static").iterdir():
            if file.name.endswith((".css", ".js")):
                self.files[f"assets/{file.name}"] = file.read_bytes()

    def add_page(self, path: str, template: str, /, **context: Any) -> None:
        """Render `template` with `context` as the page at `path`."""
        text = self._environment.get_template(template).render(root="../" * path.count("/"), **context)
        self.files[path] = text.encode(errors="replace")

    def add_figure(self, path: str, fig: Figure) -> ImageFile:
        """Add `fig` as an SVG file at `path`."""
        from tanbench.report.plotting import to_svg

        self.files[path] = to_svg(fig)
        return ImageFile.from_inches(path, *fig.get_size_inches())

    def write(self, output_directory: Path, owner: str) -> None:
        """Write the files to `output_directory`, and remove stale files that `owner` wrote earlier."""
        write_files(output_directory, self.files, owner)
