"""Hands the seed search to Ray Tune, many seeds to a trial."""

from ray import tune

from ldlage.config import SplitConfig
from ldlage.errors import UserError
from ldlage.runtime import cluster, resources
from ldlage.runtime.cluster import quiet_tune
from ldlage.splits.search import Pool, best_seeds

MIN_SEEDS_PER_TRIAL, MAX_TRIALS = 1000, 256
SEEDS_PER_CPU = 50_000  # about half a minute: an autoscaler is not asked for a CPU that would do less


def search(pool: Pool, settings: SplitConfig, folder: str, address: str | None) -> list[int]:
    """Returns the best seeds. They count from 1, as in the paper."""
    seeds, keep = settings.seeds, settings.keep
    each = max(MIN_SEEDS_PER_TRIAL, -(-seeds // MAX_TRIALS))
    with cluster.session(address, writes=[folder]) as paths, cluster.run_storage(folder) as where, quiet_tune():
        capacity = resources.request(resources.Demand("cpu"), paths)
        capacity.wait_until_free([{"CPU": 1}])
        workers = settings.workers or max(capacity.units, seeds // SEEDS_PER_CPU if capacity.autoscales else 1)
        results = tune.Tuner(
            tune.with_parameters(_trial, pool=pool),
            param_space={
                "first": tune.grid_search(range(1, seeds + 1, each)),
                "each": each,
                "last": seeds,
                "keep": keep,
            },
            tune_config=tune.TuneConfig(reuse_actors=True, max_concurrent_trials=workers),
            run_config=tune.RunConfig(**where, verbose=0, failure_config=tune.FailureConfig(max_failures=2)),
        ).fit()
        if results.errors:
            raise UserError(f"The seed search failed: {results.errors[0]}")
        found = [tuple(candidate) for n in range(len(results)) for candidate in (results[n].metrics or {})["best"]]
    return [seed for _, _, seed in sorted(found)[:keep]]


def _trial(config: dict[str, int], pool: Pool) -> None:
    seeds = range(config["first"], min(config["first"] + config["each"], config["last"] + 1))
    best = [[*distance, seed] for distance, seed in best_seeds(pool, seeds, config["keep"])]
    tune.report({"ad": best[0][0], "ks": best[0][1], "best": best})
