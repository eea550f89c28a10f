"""Imports run one way, Ray stays at the edges, and small jobs load nothing large."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import ldlage

PACKAGE = Path(ldlage.__file__).parent
LAYERS = [
    "errors", "environment", "console", "storage", "records", "destination", "lease", "config", "nodes", "cluster",
    "launch", "data", "splits", "models", "baselines", "evaluation", "reports", "evaluation.evaluate",
    "evaluation.calibrate", "splits.split", "training", "tuning", "serving", "quickstart", "cli",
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


def test_ray_is_imported_only_at_the_edges():
    users = {module for module in MODULES for name in imports(module) if name.partition(".")[0] == "ray"}
    assert users == {
        "cluster",
        "nodes",
        "splits.trials",
        "training.workers",
        "training.trials",
        "serving.app",
        "serving.deploy",
        "cli.submit",
    }


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("import ldlage.cli.main", {"numpy", "torch", "ray", "pydantic"}),
        ("import ldlage; ldlage.gei", {"torch", "ray", "pandas"}),
        ("import ldlage.cli.predictions", {"ray", "pandas", "matplotlib", "scipy"}),
        ("import ldlage.training.loop, ldlage.commands.evaluate", {"ray"}),
        ("import ldlage; ldlage.audit", {"torch", "ray", "scipy"}),
        ("import ldlage; ldlage.prepare, ldlage.synth, ldlage.split", {"torch", "ray"}),
    ],
)
def test_a_job_loads_only_what_it_needs(code, unwanted):
    loaded = subprocess.check_output([sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"], text=True)
    assert unwanted & set(loaded.split()) == set()


def test_every_public_name_resolves():
    assert all(callable(getattr(ldlage, name)) for name in ldlage.__all__)
