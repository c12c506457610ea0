"""torch's private names change from one release to the next, so nothing may depend on them."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
FOLDERS = ("pyroav", "models", "training", "benchmarks", "tutorials", "docs", "tests")
EXEMPT = ROOT / "tests/pretend_device.py"  # torch has no public way to define a device in Python


def private_names(code):
    nodes, modules, used = list(ast.walk(ast.parse(code))), {"torch": "torch"}, []
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            modules |= {alias.asname or alias.name: prefix + alias.name for alias in node.names}
    for node in nodes:
        if isinstance(node, ast.Attribute) and node.attr.startswith("_"):
            first, _, rest = ast.unparse(node).partition(".")
            used.append(f"{modules.get(first)}.{rest}")
    return [
        name
        for name in (*modules.values(), *used)
        if name.startswith("torch.") and any(part[:1] == "_" and not part.endswith("__") for part in name.split("."))
    ]


@pytest.mark.parametrize(
    "code",
    [
        "from torch.utils._pytree import tree_map",
        "from torch.distributions.transforms import _InverseTransform",
        "import torch.fx.experimental._config",
        "torch.ops.mkldnn._linear_pointwise(1)",
        "from torch import cpu as host\nhost._is_avx2_supported()",
    ],
)
def test_each_way_of_using_one_is_found(code):
    assert private_names(code)


def test_none_is_used():
    texts = {file: file.read_text("utf-8") for folder in FOLDERS for file in (ROOT / folder).rglob("*.py")}
    found = {file: private_names(text) for file, text in texts.items() if "torch" in text and file != EXEMPT}
    assert {file: names for file, names in found.items() if names} == {}
