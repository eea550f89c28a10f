import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.slow
def test_the_wheel_runs_the_demo_outside_the_checkout(tmp_path):
    source = shutil.copytree(ROOT, tmp_path / "source", ignore=shutil.ignore_patterns(".*", "*.egg-info", "build"))
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", source], check=True, capture_output=True
    )
    with zipfile.ZipFile(*source.glob("dist/*.whl")) as wheel:
        wheel.extractall(tmp_path / "site")
        shipped = set(wheel.namelist())
    assert {str(path.relative_to(ROOT)) for path in ROOT.glob("ldlage/**/*.py")} <= shipped
    data = [*ROOT.glob("configs/*.yaml"), *ROOT.glob("jobs/*.yaml")]
    assert {f"ldlage/{path.relative_to(ROOT)}" for path in data} | {"ldlage/serving/page/page.js"} <= shipped

    env = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    result = subprocess.run(
        [sys.executable, "-m", "ldlage", "demo"], cwd=tmp_path, env=env, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    assert "synthetic" in result.stdout and result.stdout.endswith("ldlage-demo/run/report.html\n")
    assert "INFO" not in result.stderr and "WARNING" not in result.stderr
    metrics = json.loads((tmp_path / "ldlage-demo/run/metrics.json").read_text())
    assert metrics["mae"] < 1.25 * metrics["best_possible_mae"] and metrics["coverage"] > 0.87
    assert metrics["by_age"]["0-12"]["width"] < metrics["by_age"]["20-39"]["width"] / 3
