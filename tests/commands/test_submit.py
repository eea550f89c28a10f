"""Job files, and what `submit` ships."""

import shlex
from pathlib import Path

import pytest
from command_lines import parse
from support import write

from ldlage import UserError
from ldlage.commands.submit import Job
from ldlage.io.recipes import parse_overrides, shipped
from ldlage.runtime.jobs import stage


def example(job):
    return parse_overrides(parse(Path(shipped("jobs")[job]).read_text().splitlines()[0][2:])["settings"])


@pytest.mark.parametrize("job", shipped("jobs"))
def test_each_job_makes_a_command_from_the_example_in_it(job):
    given = example(job)
    made = parse(shlex.join(["ldlage", *Job.read(job, given).words]))
    assert all(value in (made[key], *made[key]) for key, value in given.items() if "." not in key)


def test_a_jobs_values_stay_text_and_its_options_keep_their_types():
    odd = "s3://lab/$(touch x); 'a b'"
    given = {
        "model": odd,
        "inputs": ["/a", "/b"],
        "out": "/c",
        "between": ["5", "10"],
        "rank": "Yes",
        "overwrite": False,
    }
    made = parse(shlex.join(["ldlage", *Job.read("predict", given).words]))
    assert [made[key] for key in given] == [odd, ["/a", "/b"], "/c", (5, 10), True, False]


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ({"run": ""}, r"needs run=\.\.\."),
        ({"run": "runs/mine"}, "a path on this machine"),
        ({"run": "s3://key:secret@lab/run"}, "holds credentials"),
        ({"splitt": "s3://lab/split"}, "takes no splitt"),
        ({"folds": "many"}, "valid integer"),
        ({"train.epoch": "3"}, "Did you mean"),
        ({"config": "papre"}, "No recipe"),
    ],
)
def test_a_job_that_cannot_work_is_refused_before_it_leaves(overrides, cause):
    with pytest.raises(UserError, match=cause):
        Job.read("train", example("train") | overrides)


def test_a_comparison_takes_its_methods_recipes_along_but_no_predictions(tmp_path):
    write(tmp_path, {"wide.yaml": "# password: hunter2\nloss: {sigma: 5}"})
    methods = ["corn", str(tmp_path / "wide.yaml"), "s3://lab/theirs.csv"]
    job = Job.read("compare", example("compare") | {"method": methods})
    assert parse(shlex.join(["ldlage", *job.words]))["method"] == ["corn", "user-code/wide.yaml", methods[2]]
    assert job.files == {"wide.yaml": "loss:\n  sigma: '5'\n"}
    with pytest.raises(UserError, match="a path on this machine"):
        Job.read("compare", example("compare") | {"method": "theirs.csv"})


def test_only_the_package_and_the_named_settings_are_shipped(tmp_path):
    write(tmp_path, {"mine.yaml": "# password: hunter2\ntrain: {epochs: 3}", "data.csv": "x"})
    job = Job.read("train", example("train") | {"config": ["paper", str(tmp_path / "mine.yaml")]})
    stage(job.recipes, (staged := tmp_path / "staged") / "ldlage")
    assert parse(shlex.join(["ldlage", *job.words]))["config"] == ["paper", "recipe-1"]
    assert {path.name for path in staged.iterdir()} == {"ldlage"}
    assert (staged / "ldlage/configs/recipe-1.yaml").read_text() == "train:\n  epochs: '3'\n"
    assert (staged / "ldlage/configs/paper.yaml").exists() and (staged / "ldlage/reports/templates/page.html").exists()
