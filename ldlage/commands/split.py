"""`ldlage split`: S1, S2 and R by whole subjects, after Kempfert et al., "MORPH-II: A Proposed Subsetting Scheme"."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from ldlage import console
from ldlage.config import Overrides, SplitConfig
from ldlage.console import plural
from ldlage.data.dataset import digest
from ldlage.errors import UserError
from ldlage.ingest.labels import plain
from ldlage.io import destination, records, storage
from ldlage.io.csv_output import to_csv
from ldlage.io.recipes import Recipes, load_settings
from ldlage.reports import split_page
from ldlage.runtime import launch
from ldlage.splits import guo_mu, quotas, summary
from ldlage.splits.assignment import FORMAT_VERSION, SUMMARY, candidate_file
from ldlage.splits.conflicts import RULE
from ldlage.splits.population import Population
from ldlage.splits.refine import refine
from ldlage.splits.search import Pool, best_seeds

IMAGES_PER_SEED = 15_000  # a seed costs as much as so many images, besides its own
MAX_WITHOUT_RAY = 5e8  # seeds times images: about five seconds

Candidate = tuple[int, np.ndarray, np.ndarray]  # the seed, and each row's subset before and after refining


def split(
    source: storage.PathLike,
    out: storage.PathLike,
    *,
    columns: Mapping[str, str] | None = None,
    image_is_subject: bool = False,
    skip_bad: bool = False,
    config: Recipes = None,
    overrides: Overrides | None = None,
    address: str | None = None,
) -> dict[str, Any]:
    """Splits a label table or a data set, and returns what it writes to summary.json."""
    settings = load_settings(config, overrides, ["split", "data.date_format"])
    source, out = storage.to_url(source), storage.to_url(out)
    population = Population.read(source, columns or {}, image_is_subject, skip_bad, settings)
    rows, chosen = population.rows, settings.split.model_dump(mode="json", exclude={"workers"})
    _describe(population, source)
    if settings.split.scheme == "guo-mu":
        deals = (
            (seed, guo_mu.deal_images(rows, population.ratios, seed)) for seed in range(1, settings.split.keep + 1)
        )
        candidates = [(seed, subsets, subsets) for seed, subsets in deals]
        _require_images(int(np.sum(candidates[0][1] == quotas.S1)), population)
    else:
        pool = pool_of(population)
        _require_images(pool.images_a_side, population)
    fingerprint = digest(rows[name].tolist() for name in ("subject", "age", "file", "stratum"))
    destination.claim(out, {"command": "split", "rows": fingerprint, "settings": chosen})
    if settings.split.scheme == "subjects":
        candidates = _search(pool, rows["unit"].to_numpy(), settings.split, out, address)

    assigned = [rows.assign(subset=quotas.SUBSETS[subsets]) for _, _, subsets in candidates]
    for rank, some in enumerate(assigned, start=1):
        _write_rows(storage.join(out, candidate_file(rank)), population.cells, some["subset"])
    result = {
        "format_version": FORMAT_VERSION,
        "settings": chosen,
        **_summarise(population, assigned[0]),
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


def pool_of(population: Population) -> Pool:
    rows, ratios = population.rows, population.ratios
    units = rows.groupby("stratum")["unit"].unique()
    members = [np.asarray(units[name]) for name in ratios or units.index]
    return Pool.of(rows["unit"].to_numpy(), rows["age"].to_numpy(), members, list(ratios.values()) if ratios else None)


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


def _write_rows(url: str, cells: pd.DataFrame, subsets: pd.Series) -> None:
    header = [f"old_{name}" if plain(name) == "subset" else name for name in cells.columns]
    body = zip(cells.to_numpy().tolist(), subsets.reindex(cells.index).fillna(""), strict=True)
    storage.write(url, to_csv([*header, "subset"], ([*row, subset] for row, subset in body)))


def _summarise(population: Population, rows: pd.DataFrame) -> dict[str, Any]:
    images, ratios = summary.counts(rows, rows["stratum"]), population.ratios
    on_two_sides = int((rows.groupby("subject")["subset"].nunique() > 1).sum())
    left_out = len(population.cells) - len(rows)
    # The smallest stratum, or without ratios each one, would go into S1 and S2 whole if it could be halved.
    limiting = [min(ratios, key=lambda name: images.at["Overall", name] / ratios[name])] if ratios else list(images)
    short = [
        f"{images.at['R', name]:,} of {images.at['Overall', name]:,} in {name}"
        for name in limiting
        if images.at["R", name]
    ]
    notes = []
    if on_two_sides:
        subjects = rows["subject"].nunique()
        notes.append(f"This split leaks: {on_two_sides:,} of {subjects:,} subjects are in more than one subset.")
    elif short:
        notes.append(
            "Exact counts are impossible. S1 and S2 are equal and as large as they can be, "
            f"which leaves images in R: {', '.join(short)}."
        )
    if conflicts := len(population.conflicts):
        notes.append(f"Conflicting labels: {conflicts:,}, listed in summary.json. Each takes {RULE}.")
    if left_out:
        notes.append(f"Rows with an unknown age, or skipped as bad, have no subset: {left_out:,}.")
    return {
        "synthetic": population.synthetic,
        "strata": population.strata,
        "ratios": ratios,
        "exact": not short,
        "images": images.to_dict("index"),
        "subjects": summary.counts(rows, rows["stratum"], subjects=True).to_dict("index"),
        "subjects_on_two_sides": on_two_sides,
        "rows_left_out": left_out,
        "ages": summary.ages(rows),
        "notes": notes,
        "conflicts": [asdict(conflict) for conflict in population.conflicts],
    }


def _describe(population: Population, source: str) -> None:
    rows, ratios = population.rows, population.ratios
    console.info(f"Read {source}: {plural(len(rows), 'image')} of {plural(rows['subject'].nunique(), 'subject')}")
    if population.strata:
        shares = f"{':'.join(ratios)} as {':'.join(map(str, ratios.values()))}" if ratios else "each halved"
        console.info(f"  Strata by {' and '.join(population.strata)}: {shares}")
