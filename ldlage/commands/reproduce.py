"""`ldlage reproduce`: `compare` with the gait paper's methods and recipe, and that paper's figures for a report."""

from typing import Any

from ldlage import console
from ldlage.commands.compare import run_study, write_results
from ldlage.config import Overrides
from ldlage.data.dataset import Dataset
from ldlage.errors import UserError
from ldlage.evaluation import published
from ldlage.io import storage
from ldlage.io.recipes import Recipes, load_settings, recipe_names
from ldlage.models import user_code
from ldlage.models.estimator import WITH_GENDER
from ldlage.reports import paper_page
from ldlage.splits.folds import plan_folds
from ldlage.training import run_folder
from ldlage.training.plan import train_spec
from ldlage.tuning.methods import ComparedMethod, read_methods
from ldlage.tuning.study import Study

SECTIONS = ("model", "train", "report", "tune.parallel", "tune.per_gpu")


@user_code.applied
def reproduce(
    dataset: storage.PathLike,
    run: storage.PathLike,
    *,
    code: storage.PathLike | None = None,
    config: Recipes = None,
    overrides: Overrides | None = None,
    address: str | None = None,
) -> dict[str, Any]:
    """Runs or resumes every experiment of Tables 2 and 3. `config` and `overrides` change the paper's recipe."""
    paper = load_settings("paper", None, ())
    settings = load_settings(["paper", *recipe_names(config)], overrides, SECTIONS).changed(
        paper.flat(["loss", "holdout"])
    )
    if settings.train.workers > 1 or settings.model.members > 1 or settings.model.mirror:
        raise UserError("Each experiment is one network on one worker: leave out workers, members and mirror.")
    data, folder = Dataset.open(dataset), storage.to_url(run)
    (fold,) = plan_folds(data, None, 1, False, None)
    table_2 = {each.name: each for each in read_methods([*published.TABLE_2], settings, {}, data)}
    table_3 = [ComparedMethod(name, settings.changed(change)) for name, (_, change) in published.TABLE_3.items()]

    not_run = {}
    train_spec(data, rows := fold.rows(settings.holdout), settings, folder)
    for name in WITH_GENDER:  # data without genders still gets all the other rows
        try:
            train_spec(data, rows, settings.changed({"model.name": name, "loss.name": "regression"}), folder)
        except UserError as error:
            console.info(f"Leaving out {table_2.pop(name).name}: {error}")
            not_run[name] = str(error)

    study = Study(data, fold, settings, [*table_2.values(), *table_3], folder, answers_only=True)
    with run_study(study, "reproduce", address) as comparison:
        summary: dict[str, Any] = comparison.summary()
        summary |= {
            "spread": published.spread(comparison),
            "published": published.FIGURES if published.apply_to(data.manifest) else None,
            "departures": run_folder.differences(*(each.flat(run_folder.SECTIONS) for each in (paper, settings))),
            "not_run": not_run,
        }
        for name, method in summary["methods"].items():
            method["title"] = published.TITLES[name]
        page = paper_page.render(comparison, summary, settings.report.images or bool(data.manifest.synthetic))
        write_results(folder, comparison, summary, page)
    return summary
