"""`ldlage calibrate`: gives a model intervals for other people, or makes a model of a stopped run."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ldlage import console
from ldlage.commands.evaluate import evaluate_new_model
from ldlage.config import HoldoutConfig, Overrides, Settings
from ldlage.data.dataset import Dataset
from ldlage.data.subjects import isin, shuffled
from ldlage.errors import UserError
from ldlage.inference import store
from ldlage.inference.posthoc import PostHoc, Roles, used
from ldlage.inference.predictor import Model, load
from ldlage.io import destination, storage
from ldlage.io.recipes import load_settings
from ldlage.models import user_code
from ldlage.splits import holdout
from ldlage.splits.folds import plan_folds
from ldlage.training import run_folder
from ldlage.training.finetune import ParentModel
from ldlage.training.plan import ModelPlan, train_spec
from ldlage.tuning.trial import best_so_far

MIN_SUBJECTS, MAX_FROM_TEST_SIDE = holdout.MIN_CALIBRATION + 2, 4000
MAX_SUBJECTS = 20_000  # more would hardly move a threshold, and the model holds a score for each


@user_code.applied
def calibrate(
    model: storage.PathLike,
    dataset: storage.PathLike,
    out: storage.PathLike,
    *,
    other_people: bool = False,
    code: storage.PathLike | None = None,
    overrides: Overrides | None = None,
) -> dict[str, Any] | None:
    """Saves the same weights as OUT/model, with intervals for this data's people. Returns its metrics on the test side.

    Subjects that the model has seen are left out. `other_people` says that equal IDs are a coincidence. A run that
    stopped before it had a model gives the weights of its best checkpoint, and `dataset` is then the run's own.
    """
    settings = load_settings(None, overrides, ["report", "holdout.seed"])
    source, data, out = storage.to_url(model), Dataset.open(dataset), storage.to_url(out)
    url, run = storage.join(out, "model"), run_folder.read(source)
    if run and run.command in ("train", "tune") and not storage.exists(storage.join(source, "model", store.CARD)):
        plan = replace(_plan_again(run, source, data), model=url)
        _save_best_checkpoint(plan, source, out)
        if len(plan.rows["calibration"]):
            return evaluate_new_model(url, None, data, plan.rows["test"], out, settings.report, plan.fold.leakage)
        old = load(url)  # the run held nobody out, so other subjects must calibrate it
        rows = _roles(old, data, settings.holdout.seed, other_people=False)
    else:
        old = load(source)
        old.card.require_compatible(data)
        rows = _roles(old, data, settings.holdout.seed, other_people)
        job = [old.card.id, data.manifest.fingerprint, other_people, settings.holdout.seed]
        destination.claim(out, {"command": "calibrate", "job": job})

    subjects = {role: rows[role]["subject"].nunique() for role in ("validation", "calibration")}
    console.info(
        "Calibrating on {calibration:,} subjects, with {validation:,} more for the temperature".format(**subjects)
    )
    posthoc, ages = PostHoc.fit(old.network, data, rows, old.card.fp16), rows["calibration"]["age"]
    card = old.card.changed(
        **posthoc.card_fields(),
        calibration_ages=(ages.min(), ages.max()),
        subjects=old.card.subjects | subjects,
        synthetic=old.card.synthetic or data.manifest.synthetic is not None,
        made_from=old.card.id,
    )
    seen = old.seen().adding(used(rows), data.manifest, other_people)
    store.save(url, card, store.read_weights(old.url, old.card), posthoc.ood, seen, old.code)
    return evaluate_new_model(url, None, data, rows["test"], out, settings.report)


def _plan_again(run: run_folder.Run, folder: str, data: Dataset) -> ModelPlan:
    """Deals a stopped run's roles as it did. Of several folds it takes the first; of a sweep, the best trial."""
    user_code.matching(run.code, folder)
    options, settings = run.options, Settings.from_flat(run.settings)
    fold = plan_folds(data, options.split, 1, options.allow_leakage, options.folds)[0]
    parent = ParentModel.open(options.start_from, data, options.other_people) if options.start_from else None
    plan = ModelPlan.of(data, fold, settings, folder, parent)
    if plan.fingerprint != run.data_fingerprint:
        raise UserError(
            f"{folder} has no model yet. To make one of its checkpoint, name the data set that it trained on."
        )
    if run.command == "tune":
        trial = best_so_far(folder)
        settings = settings.changed(trial.values | {"train.seed": trial.seed, "model.members": 1})
        plan = replace(plan, spec=train_spec(data, plan.rows, settings, trial.folder(folder)))
    return plan


def _save_best_checkpoint(plan: ModelPlan, run: str, out: str) -> None:
    checkpoints = [found for spec in plan.members() if (found := spec.checkpoints.latest(console.info))]
    if not checkpoints:
        raise UserError(f"{run} stopped before its first checkpoint. The command that began it starts it again.")
    destination.claim(out, {"command": "calibrate", "job": [run, [each.progress.step for each in checkpoints]]})
    plan.save_model(checkpoints)
    card, epochs = store.read_card(plan.model), plan.settings.train.epochs
    stopped = f"{run} stopped after {len(card.history):,} of {console.plural(epochs, 'epoch')}"
    members = f", from {len(checkpoints)} of {len(plan.members())} members" if plan.settings.model.members > 1 else ""
    console.info(f"{stopped}. The model has the weights of epoch {card.epoch:,}{members}.")


def _roles(model: Model, data: Dataset, seed: int, other_people: bool) -> Roles:
    """Takes the training side's unseen subjects or, if they are too few, half of the test side. The rest tests."""
    index = data.index()
    unseen: pd.DataFrame = index[~model.seen().knows(index, data.manifest, other_people)]
    if unseen["subject"][unseen["side"] == "train"].nunique() < MIN_SUBJECTS:
        tested = shuffled(unseen["subject"][unseen["side"] == "test"], "calibrate", seed)
        moved = tested[: min(len(tested) // 2, MAX_FROM_TEST_SIDE)]
        if len(moved) < MIN_SUBJECTS:
            raise UserError(
                f"Calibration needs {MIN_SUBJECTS} subjects that the model has not seen on the training side of "
                f"{data.url}, or twice as many on its test side. If the same IDs name different people here, pass "
                "--other-people."
            )
        console.info(f"The training side has too few unseen subjects, so {len(moved):,} test subjects take its place.")
        unseen = unseen.assign(side=unseen["side"].mask(isin(unseen["subject"], moved), "train"))
    subjects = shuffled(unseen["subject"][unseen["side"] == "train"], "calibrate", seed)
    count = min(len(subjects), MAX_SUBJECTS)
    unseen = unseen[(unseen["side"] != "train") | isin(unseen["subject"], subjects[:count])]
    validating = int(np.clip(count // 6, 2, 1000))
    shares = HoldoutConfig(validation=validating / count, calibration=(count - validating) / count, seed=seed)
    return holdout.by_role(unseen, shares, least_training=0)
