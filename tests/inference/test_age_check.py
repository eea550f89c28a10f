import numpy as np
import pytest

from ldlage import UserError
from ldlage.inference.age_check import AgeCheck, log_odds
from ldlage.inference.calibration import Calibration, log_softmax
from ldlage.inference.estimates import Outputs
from ldlage.inference.options import PredictOptions


def people(rng, count, spread=1.0):
    ages = rng.uniform(5, 35, count)
    return log_softmax(-0.5 * ((np.arange(41) - rng.normal(ages, 3)[:, None]) / spread) ** 2), ages


def test_log_odds_on_numbers_worked_by_hand():
    assert np.exp(log_odds(np.log([[0.1, 0.4, 0.3, 0.2]])))[0] == pytest.approx([9, 1, 0.25])


@pytest.mark.parametrize(("subjects", "risk", "spread"), [(300, 0.02, 3), (300, 0.1, 0.1), (1500, 0.2, 1)])
def test_the_risk_holds_on_average_and_adults_pass(subjects, risk, spread):
    rng = np.random.default_rng(0)
    log_p, ages = people(rng, 10_000, spread)
    checks = (AgeCheck.fit(*people(rng, subjects, spread)) for _ in range(40))
    passed = np.mean([check.passes(log_p[:3000], 18, risk) for check in checks], axis=0)
    assert 0.6 * risk < passed[ages[:3000] < 18].mean() < risk + 0.01
    assert passed[ages[:3000] > 28].mean() > 0.98


@pytest.mark.parametrize("risk", [0.001, 0.02, 0.123, 0.5, 0.999])
def test_thinning_never_lets_more_pass_than_the_exact_rank_does(risk):
    log_p, _ = people(np.random.default_rng(0), 999)
    passed = AgeCheck.fit(log_p, np.full(999, 17.9)).passes(log_p, 18, risk).sum()
    assert 0.93 * (1000 * risk - 1) <= passed <= 1000 * risk - 1


def test_what_cannot_be_promised_is_refused():
    check = AgeCheck.fit(people(np.random.default_rng(0), 60)[0], np.repeat([10.0, 18.0], [48, 12]))
    with pytest.raises(UserError, match=r"needs 49 calibration subjects younger than 18, and the model has 48"):
        check.require(18, 0.02)
    check.require(18, 0.0205)
    check.require(19, 0.02)
    for age, risk in [(0, 0.1), (41, 0.1), (17.5, 0.1), (18, 0), (18, 2), (18, float("nan"))]:
        with pytest.raises(UserError, match=r"whole number|between 0 and 1"):
            check.require(age, risk)


def test_an_unfamiliar_or_bad_input_never_passes():
    log_p, ages = people(np.random.default_rng(0), 300)
    calibration, options = Calibration.fit(log_p, ages, np.zeros(300, bool), 1), PredictOptions(at_least=18)
    outputs = Outputs(log_p[[ages.argmax(), ages.argmax(), ages.argmin()]], np.array([False, True, False]))
    assert [answer.at_least for answer in options.predictions("abc", outputs, calibration)] == [True, False, False]
    assert options.failure("d", "unreadable").at_least is False
