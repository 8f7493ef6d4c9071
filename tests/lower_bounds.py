"""Prints pip constraints that hold each of the product's dependencies at its lower bound."""

import re
import tomllib
from pathlib import Path

if __name__ == "__main__":
    project = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())["project"]
    extras = [needs for extra, needs in project["optional-dependencies"].items() if extra not in ("dev", "recipe")]
    for requirement in sorted({requirement for needs in (project["dependencies"], *extras) for requirement in needs}):
        if bound := re.match(r"([\w-]+)>=([\d.]+)", requirement):
            print(f"{bound[1]}=={bound[2]}")
