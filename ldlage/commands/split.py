"""`ldlage split`: S1, S2 and R by whole subjects, after Kempfert et al., "MORPH-II: A Proposed Subsetting Scheme"."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from ldlage import console
from ldlage.config import Overrides, SplitConfig
from ldlage.console import plural
from ldlage.data.dataset import digest
from ldlage.errors import UserError
from ldlage.ingest import evidence
from ldlage.ingest.hints import Hints
from ldlage.io import destination, records, storage
from ldlage.io.recipes import Recipes, load_settings
from ldlage.reports import split_page
from ldlage.runtime import launch
from ldlage.splits import guo_mu, quotas, summary
from ldlage.splits.assignment import FORMAT_VERSION, SUMMARY, candidate_file, write_assignment
from ldlage.splits.population import Population
from ldlage.splits.refine import refine
from ldlage.splits.search import Pool, best_seeds

IMAGES_PER_SEED = 15_000  # a seed costs as much as so many images, besides its own
MAX_WITHOUT_RAY = 5e8  # seeds times images: about five seconds

Candidate = tuple[int, np.ndarray, np.ndarray]  # the seed, and each row's subset before and after refining


def split(
    source: storage.PathLike | Sequence[storage.PathLike],
    out: storage.PathLike,
    *,
    pattern: str | None = None,
    subject_column: str | None = None,
    file_column: str | None = None,
    age_column: str | None = None,
    birth_column: str | None = None,
    date_column: str | None = None,
    image_is_subject: bool = False,
    skip_bad: bool = False,
    config: Recipes = None,
    overrides: Overrides | None = None,
    address: str | None = None,
) -> dict[str, Any]:
    """Splits a data set, or one or more label tables or lists as one, and returns what it writes to summary.json."""
    settings = load_settings(config, overrides, ["split", "data.date_format"])
    sources = [storage.to_url(path) for path in ([source] if isinstance(source, str | os.PathLike) else source)]
    out = storage.to_url(out)
    columns = {
        "subject": subject_column,
        "file": file_column,
        "age": age_column,
        "birth": birth_column,
        "date": date_column,
    }
    hints = Hints(columns=columns, pattern=pattern, image_is_subject=image_is_subject)
    population = Population.read(sources, hints, skip_bad, settings)
    rows, chosen = population.rows, settings.split.model_dump(mode="json", exclude={"workers"})
    _describe(population, " and ".join(sources))
    if settings.split.scheme == "guo-mu":
        deals = (
            (seed, guo_mu.deal_images(rows, population.ratios, seed)) for seed in range(1, settings.split.keep + 1)
        )
        candidates = [(seed, subsets, subsets) for seed, subsets in deals]
        _require_images(int(np.sum(candidates[0][1] == quotas.S1)), population)
    else:
        pool = population.pool()
        _require_images(pool.images_a_side, population)
    fingerprint = digest(rows[name].tolist() for name in ("subject", "age", "file", "stratum"))
    destination.claim(out, {"command": "split", "rows": fingerprint, "settings": chosen})
    if settings.split.scheme == "subjects":
        candidates = _search(pool, rows["unit"].to_numpy(), settings.split, out, address)

    assigned = [rows.assign(subset=quotas.SUBSETS[subsets]) for _, _, subsets in candidates]
    for rank, some in enumerate(assigned, start=1):
        write_assignment(storage.join(out, candidate_file(rank)), population.cells, some["subset"])
    result = {
        "format_version": FORMAT_VERSION,
        "settings": chosen,
        "labels": population.read_as,
        **summary.overview(population, assigned[0]),
        "candidates": [
            {
                "seed": seed,
                **summary.likeness(some),
                "as_dealt": summary.likeness(rows.assign(subset=quotas.SUBSETS[dealt])),
            }
            for (seed, dealt, _), some in zip(candidates, assigned, strict=True)
        ],
    }
    storage.write(storage.join(out, "report.html"), split_page.render(population, assigned[0], result).encode())
    records.write(storage.join(out, SUMMARY), result)  # last: now it is a split
    for note in result["notes"]:
        console.info(note)
    return result


def _search(pool: Pool, units: np.ndarray, settings: SplitConfig, out: str, address: str | None) -> list[Candidate]:
    console.info(f"Searching {plural(settings.seeds, 'seed')}")
    if launch.without_ray(settings.seeds * (len(units) + IMAGES_PER_SEED) <= MAX_WITHOUT_RAY, address):
        seeds = [seed for _, seed in best_seeds(pool, range(1, settings.seeds + 1), settings.keep)]
    else:
        from ldlage.runtime import seed_search

        seeds = seed_search.search(pool, settings, out, address)
    ranked = []
    with console.progress("Refining") as show:
        for seed in seeds:
            dealt = pool.deal(seed)
            final = refine(pool, dealt, seed) if settings.refine else dealt
            ranked.append((pool.distance(final), seed, dealt[units], final[units]))
            show(len(ranked) / len(seeds), f"{len(ranked)} of {len(seeds)} candidates")
    return [(seed, dealt, final) for _, seed, dealt, final in sorted(ranked, key=lambda candidate: candidate[:2])]


def _require_images(on_a_side: int, population: Population) -> None:
    if on_a_side < 2:
        raise UserError(
            f"These {plural(population.rows['subject'].nunique(), 'subject')} give no S1 and S2 of equal size in any "
            "stratum that is asked for. Use fewer strata (split.strata=[]), or other ratios (split.ratios)."
        )


def _describe(population: Population, source: str) -> None:
    rows, ratios = population.rows, population.ratios
    console.info(f"Read {source}: {plural(len(rows), 'image')} of {plural(rows['subject'].nunique(), 'subject')}")
    evidence.describe(population.origins, rows.sort_index().assign(subject=population.spelled))
    if population.strata:
        shares = f"{':'.join(ratios)} as {':'.join(map(str, ratios.values()))}" if ratios else "each halved"
        console.info(f"  Strata by {' and '.join(population.strata)}: {shares}")
