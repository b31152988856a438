"""Installs plugin packages without pip."""

import tomllib


def declare_entry_point(package_directory, site_directory):
    """Write the metadata of the package in `package_directory` to `site_directory`."""
    project = tomllib.loads((package_directory / "pyproject.toml").read_text())["project"]
    [(name, module)] = project["entry-points"]["tanbench"].items()
    (dist_info := site_directory / f"{module}-0.1.0.dist-info").mkdir()
    (dist_info / "METADATA").write_text(f"Name: {project['name']}\nVersion: 0.1.0\n")
    (dist_info / "entry_points.txt").write_text(f"[tanbench]\n{name} = {module}\n")
