"""A sweep's space and its choices, with made-up learning curves in place of training."""

import math

import pytest
from support import write

from ldlage import UserError
from ldlage.io.recipes import parse_overrides
from ldlage.tuning.search import Search
from ldlage.tuning.space import Space
from ldlage.tuning.tasks import TrialResult
from ldlage.tuning.trial import read_trials, trials_table


def space(*words, config=None):
    return Space.of(config, parse_overrides(["train.epochs=8", *words]))


def play(search, mae, most=math.inf):
    """Runs trials two at a time, an epoch each in turn, until `most` have ended. Returns their names."""
    running, ended = {}, []
    while len(ended) < most:
        while len(running) < 2 and (trial := search.suggest()):
            running[trial.name] = []
        if not running:
            break
        for name, curve in list(running.items()):
            curve.append(mae(search.trials[name]) + 7 - len(curve))
            result = TrialResult("finished", 1, [*curve], curve[-1]) if len(curve) == 8 else TrialResult(curve=[*curve])
            if not search.on_result(name, result):
                ended.append(name)
                del running[name]
    return ended


def near_3(trial):
    return 4 + abs(math.log(trial.values["loss.sigma"] / 3))


def test_the_shipped_sweeps():
    assert sorted(point["loss.sigma"] for point in space(config="sweep-sigma").grid) == [1, 2, 3, 5, 10]
    assert sorted(tuple(point.values()) for point in space(config="sweep-loss").grid) == [(0, 1), (1, 0), (1, 1)]
    assert space().base == space(config="sweep-wide").base and space().base.tune.search == "optuna"
    both = space(config=["paper", "sweep-sigma"]).base
    assert (both.model.name, both.holdout.validation, both.holdout.calibration) == ("geinet", None, None)


def test_a_list_on_the_command_line_is_searched_and_a_value_is_fixed(tmp_path):
    assert [*space("train.augment=[true, no]").dimensions] == ["train.augment"]
    assert "loss.sigma" not in space("loss.sigma=3").dimensions and "loss.kl_weight" in space("loss.sigma=3").dimensions
    write(tmp_path, {"mine.yaml": "tune:\n  space:\n    train:\n      batch_size: {low: 16, high: 64}\n"})
    mine = space("loss.sigma=[1, 1.0, 2]", config=tmp_path / "mine.yaml").base.tune.space
    assert mine == {"train.batch_size": {"low": 16, "high": 64, "log": False}, "loss.sigma": [1, 2]}


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["loss.sigmas=[1,2]"], "Did you mean loss.sigma"),
        (["loss.sigma=[1,-2]"], "loss.sigma=-2"),
        (["loss.sigma=[]"], "empty"),
        (["loss.sigma={min: 1, max: 2}"], "low: 1"),
        (["loss.sigma={low: 3, high: 2}"], "low under high"),
        (["loss.kl_weight={low: 0, high: 2, log: true}"], "over 0"),
        (["loss.sigma={low: 1, high: 2}", "tune.search=grid"], "is a range"),
        (["train.seed={low: 1, high: 9}"], "repeats"),
        (["holdout.seed=[1,2]"], "same in all trials"),
        (["train.device=[cpu,gpu]"], "no part in a trial"),
    ],
)
def test_a_space_that_makes_no_sense_is_refused(words, cause):
    with pytest.raises(UserError, match=cause):
        space(*words)


def test_a_grids_order_does_not_depend_on_the_order_of_its_keys():
    words = "loss.sigma=[1,2,3]", "train.epochs=[4,5,6]"
    assert space(*words).grid == space(*words[::-1]).grid


def test_seeds_are_averaged_and_never_picked(tmp_path):
    search = Search(space("loss.sigma=[1,2]", "train.seed=[7,8,9]"), str(tmp_path))
    maes = {1: {7: 6, 8: 1, 9: 8}, 2: {7: 4.5, 8: 4, 9: 3.5}}
    assert len(play(search, lambda trial: maes[trial.values["loss.sigma"]][trial.seed])) == 6
    assert (search.winner().values, search.winner().seed, search.left) == ({"loss.sigma": 2}, 7, 0)
    table = trials_table(read_trials(str(tmp_path)), seeds=3)
    assert table["mean_validation_mae"].tolist() == [4, 4, 4, 5, 5, 5]


def test_optuna_finds_the_optimum_and_asha_spares_the_repeats_of_the_rest(tmp_path):
    search = Search(space("loss.sigma={low: 0.1, high: 30, log: true}", "train.seed=[0,1]"), str(tmp_path))
    play(search, near_3)
    assert search.winner().values["loss.sigma"] == pytest.approx(3, rel=0.15)
    stopped = [trial for trial in search.trials.values() if trial.state == "stopped"]
    assert len(stopped) > 10 and {(len(trial.curve), trial.seed) for trial in stopped} <= {(2, 0), (4, 0)}
    assert len(search.trials) == 2 * 32 - len(stopped)


@pytest.mark.parametrize("values", ["{low: 0.1, high: 30, log: true}", str(list(range(1, 30)))])
@pytest.mark.parametrize("killed_after", [1, 5, 11])
def test_a_killed_search_resumes_and_extends_without_repeating_itself(tmp_path, values, killed_after):
    words, ended = [f"loss.sigma={values}", "train.seed=[0,1]"], []
    for trials, most in ((10, killed_after), (10, math.inf), (14, math.inf), (14, math.inf)):
        search = Search(space(*words, f"tune.trials={trials}"), str(tmp_path))
        ended += play(search, near_3, most)
    assert sorted(ended) == sorted(search.trials) and search.left == 0
    assert len({trial.values["loss.sigma"] for trial in search.trials.values()}) == 14
    assert search.scores()[search.winner().number] == pytest.approx(min(map(near_3, search.trials.values())))


def test_a_failed_trial_is_tried_again_and_a_diverged_one_is_not(tmp_path):
    search = Search(space("loss.sigma=[1,2]"), str(tmp_path))
    names = [search.suggest().name, search.suggest().name]
    for name, state in zip(names, ("failed", "diverged"), strict=True):
        search.on_result(name, TrialResult(state, error="x"))
    assert search.winner() is None
    assert play(Search(space("loss.sigma=[1,2]"), str(tmp_path)), near_3) == names[:1]
