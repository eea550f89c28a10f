"""`ldlage compare`: methods times seeds on the same subjects, ending in a paper's table."""

import functools
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

from ldlage import console
from ldlage.config import Overrides, flatten
from ldlage.console import plural
from ldlage.data.dataset import Dataset
from ldlage.errors import UserError
from ldlage.evaluation.comparison import Comparison, MethodRun
from ldlage.evaluation.external import read_predictions
from ldlage.io import records, storage
from ldlage.io.csv_output import frame_to_csv
from ldlage.io.recipes import Recipes, load_settings, recipe_names
from ldlage.models import user_code
from ldlage.reports import compare_page, latex
from ldlage.runtime import cluster, resources
from ldlage.runtime.tune import TrialResources, run_tasks, run_trials
from ldlage.splits.folds import plan_folds
from ldlage.training.defaults import suited_to_data
from ldlage.training.plan import recipes_for
from ldlage.training.run_folder import SWEEP_SECTIONS, Run
from ldlage.tuning.budget import Budget, BudgetQueue, budget_task, chosen_values
from ldlage.tuning.experiments import Outcome, has_ended
from ldlage.tuning.methods import read_methods
from ldlage.tuning.search import Search
from ldlage.tuning.space import Values, searched_overrides
from ldlage.tuning.study import Experiment, Study

MAX_SEEDS = 1000


@user_code.applied
def compare(
    dataset: storage.PathLike,
    run: storage.PathLike,
    *,
    method: storage.PathLike | Sequence[storage.PathLike] = (),
    seeds: int = 3,
    code: storage.PathLike | None = None,
    config: Recipes = None,
    overrides: Overrides | None = None,
    address: str | None = None,
) -> dict[str, Any]:
    """Runs, resumes or extends a comparison. Returns what it writes to metrics.json.

    A method is the name of a loss, a network, a recipe, a classical method or a function in `code`; or a recipe file;
    or a file of predictions. `config` and `overrides` hold for all of them.
    """
    if not 1 <= seeds <= MAX_SEEDS:
        raise UserError(f"--seeds is the number of times to train each network: from 1 to {MAX_SEEDS:,}.")
    data, folder = Dataset.open(dataset), storage.to_url(run)
    searched = searched_overrides(given := flatten(overrides or {}))
    fixed = {key: value for key, value in given.items() if key not in searched}
    shared = load_settings(recipes_for(config, data), fixed, SWEEP_SECTIONS)
    if searched:
        shared = shared.changed({"tune.space": flatten(shared.tune.space or {}) | searched})
    (fold,) = plan_folds(data, None, 1, False, None)
    shared = suited_to_data(shared, data.manifest.preprocessing.kind, len(fold.rows(shared.holdout)["train"]), folder)
    methods = read_methods(recipe_names(method), shared, fixed, data)
    study = Study(data, fold, shared, methods, folder, seeds, Budget.of(shared, fixed))

    with run_study(study, "compare", address) as comparison:
        summary = comparison.summary() | {"tuning_trials": study.budget and study.budget.trials}
        write_results(folder, comparison, summary, compare_page.render(comparison, summary))
    if others := study.left_out():
        console.info(f"Also in {folder}, and in the table only when a --method names them: {', '.join(others)}")
    return summary


@contextmanager
def run_study(study: Study, command: str, address: str | None) -> Iterator[Comparison]:
    """Runs the experiments that have not ended, and gives all the answers while it still holds the folder."""
    (record := Run.of(command, study.shared, study.fold.fingerprint)).check(study.folder)
    study.check()
    test, runs = study.rows["test"], []
    for method in study.methods:
        if method.predictions:
            table = read_predictions(method.predictions, test, study.fold.index)
            runs.append(MethodRun(method.name, None, {key: table[key].to_numpy() for key in table}, {"external": True}))

    with ExitStack() as stack:
        capacity = None
        if left := [each for each in study.experiments() if not has_ended(each.folder)]:
            paths = stack.enter_context(cluster.session(address, reads=[study.data.url], writes=[study.folder]))
            capacity = resources.request(resources.Demand.to_train(study.shared.train), paths)
        stack.enter_context(record.hold(study.folder))
        study.write_methods()
        chosen = _tune(study, capacity)
        if capacity:
            _run(study, left, chosen, capacity)

        for experiment in study.experiments():
            found, values = experiment.read(), chosen.get(experiment.method.slug)
            runs.append(replace(found, facts=found.facts | {"chosen": values}) if values else found)
        order = [method.name for method in study.methods]
        yield Comparison(study.data, test, sorted(runs, key=lambda run: order.index(run.method)))


def write_results(folder: str, comparison: Comparison, summary: dict[str, Any], page: str) -> None:
    storage.write(storage.join(folder, "runs.csv"), frame_to_csv(comparison.run_table.round(6)))
    storage.write(storage.join(folder, "table.csv"), frame_to_csv(comparison.table.round(6)))
    for name, text in (("table.tex", latex.render(summary)), ("report.html", page)):
        storage.write(storage.join(folder, name), text.encode(errors="backslashreplace"))
    records.write(storage.join(folder, "metrics.json"), summary)


def _tune(study: Study, capacity: resources.Capacity | None) -> dict[str, Values]:
    """Spends what is left of each network's budget. Returns its best values, by the name of its folder."""
    if not (budget := study.budget):
        return {}
    searches = {storage.basename(own): Search(budget.space_for(each), own) for own, each in study.networks.items()}
    if capacity and (left := sum(search.left for search in searches.values())):
        each = _resources(study, capacity, left)
        ranking = plural(study.rows["validation"]["subject"].nunique(), "validation subject")
        console.info(f"Tuning each network with up to {plural(budget.trials, 'trial')}, ranked on {ranking}: {each}")
        bases = {name: search.space.base for name, search in searches.items()}
        make_task = user_code.carrying(functools.partial(budget_task, bases, study.folder))
        with console.progress("Tuning") as show:
            run_trials(BudgetQueue(searches, show), make_task, each, study.data, [study.rows], study.folder)
    return {name: chosen_values(search) for name, search in searches.items()}


def _run(study: Study, left: list[Experiment], chosen: dict[str, Values], capacity: resources.Capacity) -> None:
    each, total = _resources(study, capacity, len(left)), len([*study.experiments()])
    console.info(f"Running {len(left)} of {plural(total, 'experiment')} on {study.data.count(study.rows['train'])}")
    console.info(f"  {each}")
    tasks, configs = {}, {}
    for one in left:
        tasks[one.name], configs[one.name] = study.task(one, chosen.get(one.method.slug, {}))
    unfinished = run_tasks("Comparing", tasks, each, study.data, [study.rows], study.folder, configs)

    for one in left:  # divergence is a finding, and would happen again; any other failure leaves the experiment to run
        if (result := unfinished.get(one.name)) and result.state == "diverged":
            Outcome(error=result.error).save(one.folder)
    if failures := [f"In {name}: {result.error}" for name, result in unfinished.items() if result.state == "failed"]:
        raise UserError("\n".join([*failures, "The same command runs what is left."]))


def _resources(study: Study, capacity: resources.Capacity, trials: int) -> TrialResources:
    variants = [*study.networks.values()] or [study.shared]
    return TrialResources.of(capacity, variants, trials, study.data.size_of(study.rows["train"]))
