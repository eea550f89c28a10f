"""Imports run one way, Ray stays at the edges, and small jobs load nothing large."""

import ast
import collections
import re
import subprocess
import sys
from pathlib import Path

import pytest

import ldlage

PACKAGE = Path(ldlage.__file__).parent
LAYERS = [
    "errors", "console", "config", "io", "images", "data", "ingest", "splits", "models", "inference", "evaluation",
    "training", "baselines", "tuning", "serving", "runtime", "reports", "commands", "cli",
]  # fmt: skip
MODULES = {".".join(path.relative_to(PACKAGE).with_suffix("").parts): path for path in PACKAGE.rglob("[a-z]*.py")}


def imports(module):
    for node in ast.walk(ast.parse(MODULES[module].read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def layer(name):
    return max(at for at, prefix in enumerate(LAYERS) if f"{name}.".startswith(f"{prefix}."))


def test_imports_run_one_way():
    ours = [(module, name[7:]) for module in MODULES for name in imports(module) if name.startswith("ldlage.")]
    assert [(module, name) for module, name in ours if layer(name) > layer(module)] == []


def importers(prefix):
    return {module for module in MODULES for name in imports(module) if f"{name}.".startswith(f"{prefix}.")}


def test_only_the_runtime_imports_ray_and_only_compat_its_private_names():
    assert {module.partition(".")[0] for module in importers("ray")} == {"runtime"}
    private = re.compile(r"ray\.(.*\._|_|experimental|core|autoscaler)")
    assert {module for module in MODULES for name in imports(module) if private.match(name)} == {"runtime.compat"}
    assert [
        module for module, path in MODULES.items() if re.search(r"(?<!import )\bray\.[\w.]*\b_", path.read_text())
    ] in ([], ["runtime.compat"])
    assert importers("unittest") == importers("ctypes") == set()


def test_no_two_classes_share_a_name():
    nodes = (node for path in MODULES.values() for node in ast.walk(ast.parse(path.read_text())))
    names = collections.Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []


def test_the_tests_mirror_the_folders():
    folders = {path.parent.name for path in Path(__file__).parent.glob("*/test_*.py")}
    assert folders - {"gpu"} <= set(LAYERS)


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("import ldlage.cli.main", {"numpy", "torch", "ray", "pydantic"}),
        ("import ldlage; ldlage.gei", {"torch", "ray", "pandas"}),
        ("import ldlage.commands.predict", {"ray", "pandas", "matplotlib", "scipy"}),
        ("import ldlage.training.trainer, ldlage.commands.calibrate", {"ray"}),
        ("import ldlage; ldlage.audit", {"torch", "ray", "scipy"}),
        ("import ldlage; ldlage.prepare, ldlage.synth, ldlage.split", {"torch", "ray"}),
    ],
)
def test_a_job_loads_only_what_it_needs(code, unwanted):
    loaded = subprocess.check_output([sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"], text=True)
    assert unwanted & set(loaded.split()) == set()
