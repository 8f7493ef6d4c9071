"""Prints pip constraints that hold each of the product's dependencies at its lower bound, or those of one extra."""

import re
import sys
import tomllib
from pathlib import Path

if __name__ == "__main__":
    project = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    others = [needs for extra, needs in extras.items() if extra not in ("dev", "recipe", "score")]
    groups = [extras[sys.argv[1]]] if sys.argv[1:] else [project["dependencies"], *others]
    for requirement in sorted({requirement for needs in groups for requirement in needs}):
        if bound := re.match(r"([\w-]+)>=([\w.]+)", requirement):
            print(f"{bound[1]}=={bound[2]}")
