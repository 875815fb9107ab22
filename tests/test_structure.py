import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def layers():
    """The rows of the table in the architecture page, from the bottom layer up."""
    table = (ROOT / "docs/architecture.md").read_text().split("\n## ")[0]
    rows = [
        re.findall(r"`(\w+)", line.split("|")[1])
        for line in table.splitlines()
        if line[:3] == "| `"
    ]
    return {name: index for index, row in enumerate(rows) for name in row}


def test_imports_run_one_way():
    layer = layers()
    for path in (ROOT / "gaussjax").rglob("*.py"):
        own = path.relative_to(ROOT / "gaussjax").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if own != "__init__" and isinstance(node, ast.ImportFrom):
                package, used, *_ = [*node.module.split("."), own]
                assert package != "gaussjax" or layer[used] <= layer[own], (path.name, used)
