"""Build the manual as a static site: `python docs/site/build.py OUTPUT_DIRECTORY`. Needs the extra `docs`.

The pages link to files outside `docs/` by relative path, which works on GitHub. Each such file becomes a page
under `repository/`, so that the site needs no repository address. A broken link or anchor fails the build.
"""

import argparse
import re
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).resolve().parents[2]
#: Matches code, which is left unchanged, or the path of a relative link.
LINK_PATTERN = re.compile(r"(?P<fence>`+).+?(?P=fence)|\]\((?P<path>[^\s():#]+)(?=[#)])", re.DOTALL)
IMAGE_SUFFIXES = (".png", ".svg")
#: The files that a directory's page lists.
SOURCE_PATTERNS = ("*.md", "*.toml", "src/**/*.py", "tests/*.py")


def get_site_path(path: Path, root: Path) -> Path:
    """Return the location, among the site's sources, of the file or directory `path` under `root`."""
    if path == root / "README.md":
        return Path("index.md")
    if path.is_relative_to(root / "docs"):
        return path.relative_to(root / "docs")
    site_path = "repository" / path.relative_to(root)
    if path.suffix in (".md", *IMAGE_SUFFIXES):
        return site_path
    return site_path.with_name(f"{path.name}.md")


def render_markdown(path: Path, root: Path) -> str:
    """Return the page of `path` under `root`: its Markdown, a directory listing, or highlighted source."""
    title = f"# {path.relative_to(root)}\n\n"
    if path.is_dir():
        names = [file.relative_to(path) for pattern in SOURCE_PATTERNS for file in sorted(path.glob(pattern))]
        return title + "".join(f"- [`{name}`]({path.name}/{name})\n" for name in names)
    text = path.read_text(encoding="utf-8")
    return text if path.suffix == ".md" else f"{title}````{path.suffix[1:]}\n{text}````\n"


def collect_pages(root: Path, page_directory: Path) -> None:
    """Write the Markdown files of `root` and its `docs/`, and all that they link to, to `page_directory`."""
    paths = [*sorted(root.glob("*.md")), *sorted(root.glob("docs/**/*.md"))]

    def rewrite_link(match: re.Match[str]) -> str:
        if match["path"] is None:
            return match[0]
        target = (path.parent / match["path"]).resolve()
        if not (target.exists() and target.is_relative_to(root)):
            raise SystemExit(f"{path.relative_to(root)}: the link target {match['path']!r} does not exist.")
        if target not in paths:
            paths.append(target)
        return f"]({get_site_path(target, root).relative_to(site_path.parent, walk_up=True)}"

    # `rewrite_link` appends to `paths` during the iteration.
    for path in paths:
        site_path = get_site_path(path, root)
        output_path = page_directory / site_path
        output_path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix in IMAGE_SUFFIXES:
            shutil.copy(path, output_path)
        else:
            output_path.write_text(LINK_PATTERN.sub(rewrite_link, render_markdown(path, root)), "utf-8")


def build_site(output_directory: Path, root: Path = ROOT) -> None:
    """Build the manual of the repository at `root`, and copy the site into `output_directory`."""
    with TemporaryDirectory() as temporary_directory:
        project_directory = Path(temporary_directory)
        collect_pages(root, project_directory / "docs")
        shutil.copy(Path(__file__).with_name("extra.css"), project_directory / "docs")
        shutil.copy(Path(__file__).with_name("zensical.toml"), project_directory)
        # mkdocstrings searches the project directory first, so it documents this checkout.
        (project_directory / "tanbench").symlink_to(ROOT / "tanbench")
        command = [sys.executable, "-m", "zensical", "build", "--strict"]
        if exit_status := subprocess.run(command, cwd=project_directory).returncode:
            raise SystemExit(f"zensical failed with exit status {exit_status}.")
        shutil.copytree(project_directory / "site", output_directory, dirs_exist_ok=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Build the manual as a static site.")
    parser.add_argument("output_directory", type=Path)
    build_site(parser.parse_args().output_directory)
