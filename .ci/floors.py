"""Print the oldest release that pyproject.toml admits of each dependency, as constraints for pip."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text(encoding="utf-8"))["project"]
extras = project["optional-dependencies"]
for requirement in (*project["dependencies"], *extras["report"], *extras["cluster"]):
    floor = re.match(r"([\w-]+)(?:\[.*\])?>=([\d.]+)", requirement)
    if not floor:
        raise SystemExit(
            f"pyproject.toml: {requirement} must begin with its oldest release, as in numpy>=2.0"
        )
    print(f"{floor[1]}=={floor[2]}")
