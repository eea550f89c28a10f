"""What `split` divides: the rows of a table or a data set, each with a subject, an age and a stratum."""

import contextlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ldlage.config import Settings
from ldlage.data.dataset import Dataset
from ldlage.data.subjects import subject_key
from ldlage.errors import UserError
from ldlage.ingest import ages, dates, evidence
from ldlage.ingest.columns import NAMES, plain
from ldlage.ingest.hints import Hints
from ldlage.ingest.ids import one_spelling
from ldlage.ingest.labels import combine, read_labels, with_ages
from ldlage.ingest.problems import listing
from ldlage.io import storage
from ldlage.splits.conflicts import Conflict, settle
from ldlage.splits.search import Pool

PAPER_RATIOS = {"WF": 1, "BF": 1, "WM": 3, "BM": 3}
MORPH_RACES = {"W", "B", "H", "A", "O", "I"}


@dataclass
class Population:
    cells: pd.DataFrame  # the input's own rows and columns
    rows: pd.DataFrame  # those with an age: subject (its key), age, file, the attributes, and then stratum and unit
    attributes: list[str]
    synthetic: bool = False
    conflicts: list[Conflict] = field(default_factory=list)
    strata: list[str] = field(default_factory=list)  # the attributes that make a stratum
    ratios: dict[str, int] | None = None
    origins: dict[str, str] = field(default_factory=dict)  # where subjects and ages are from, in words
    spelled: pd.Series | None = None  # each row's subject, as the input has it
    read_as: dict[str, Any] = field(default_factory=dict)  # the hints by which the written rows give these subjects

    @classmethod
    def read(cls, urls: Sequence[str], hints: Hints, skip_bad: bool, settings: Settings) -> Self:
        if len(urls) == 1 and storage.is_folder(urls[0]):
            population = cls._of_dataset(Dataset.open(urls[0]))
        elif not urls or len(set(urls)) < len(urls) or any(map(storage.is_folder, urls)):
            raise UserError("Give one data set, or one or more different tables or lists.")
        else:
            population = cls._of_tables(urls, hints, skip_bad, settings.data.date_format)
        if population.rows.empty:
            raise UserError(f"{urls[0]} has no row with an age.")
        population._stratify(settings.split.strata, settings.split.ratios)
        return population

    @classmethod
    def _of_dataset(cls, data: Dataset) -> Self:
        index = data.index().rename(columns={"source": "file"}).sort_values("file", ignore_index=True)
        cells = index[["subject", "file", "age", *data.manifest.attributes]]
        rows = index.assign(subject=index["subject"].map(subject_key))
        population = cls(cells, rows, data.manifest.attributes, data.manifest.synthetic is not None)
        population.spelled, population.read_as = index["subject"], {"pattern": "*"}
        return population

    @classmethod
    def _of_tables(cls, urls: Sequence[str], hints: Hints, skip_bad: bool, date_format: str | None) -> Self:
        parts = [part for url in urls for part in with_ages(read_labels(url, hints, date_format))]
        for part in parts:
            evidence.read_paths(part, hints, needs_ages=True)
        labels = combine(parts)
        evidence.add_attributes(labels)
        evidence.check_ages(labels, ages.OLDEST)
        if labels.problems and not skip_bad:
            raise UserError(f"{listing(labels.problems)}\nMend them, or pass --skip-bad.")
        rows = labels.rows[labels.rows["age"].notna() & ~labels.rows["bad"]]
        spelled = one_spelling(rows["subject"]) if labels.has_subject_ids else rows["subject"]
        rows = rows.assign(subject=spelled.map(subject_key), file=rows.get("file", ""))
        population = cls(labels.cells, rows, labels.attributes, spelled=spelled)
        population.origins = {role: labels.origins[role] for role in ("subject", "age")}
        population.read_as = {
            "columns": {role: name for role, name in labels.columns.items() if role in ("subject", "file")},
            "pattern": hints.pattern,
            "image_is_subject": hints.image_is_subject,
        }
        population._settle_births(labels.table, date_format)
        return population

    def pool(self) -> Pool:
        """Returns the subjects as the search deals them."""
        rows, ratios = self.rows, self.ratios
        units = rows.groupby("stratum")["unit"].unique()
        members = [np.asarray(units[name]) for name in ratios or units.index]
        return Pool.of(rows["unit"].to_numpy(), rows["age"].to_numpy(), members, [*ratios.values()] if ratios else None)

    def _settle_births(self, table: str, date_format: str | None) -> None:
        """Recomputes the age of a row whose date of birth was overruled, where its dates can be read."""
        if "birth" not in self.rows:
            return
        stated = dates.comparable(self.rows["birth"])
        born, conflicts = settle(self.rows["subject"], stated, "birth")
        self.conflicts += conflicts
        if conflicts and "date" in self.rows:
            with contextlib.suppress(UserError):
                anew = dates.ages_between(born, self.rows["date"], date_format, table)
                anew = anew if (self.rows["age"] % 1).any() else anew // 1
                self.rows["age"] = self.rows["age"].mask((born != stated) & (anew >= 0), anew)

    def _stratify(self, strata: Sequence[str] | None, ratios: Mapping[str, int] | None) -> None:
        rows = self.rows
        rows["unit"] = _units(rows)
        is_morph = "gender" in rows and "race" in rows and {"W", "B"} <= set(rows["race"]) - {""} <= MORPH_RACES
        self.strata = self._choose_strata(strata, is_morph)
        self.conflicts += stratify(rows, self.strata)
        rows["stratum"] = settle(rows["unit"], rows["stratum"], "stratum")[0]
        present = {plain(name): name for name in sorted(set(rows["stratum"]))}
        if (
            ratios is None
            and self.strata == ["race", "gender"]
            and is_morph
            and set(PAPER_RATIOS) <= set(present.values())
        ):
            ratios = PAPER_RATIOS
        if absent := [name for name in ratios or {} if plain(name) not in present]:
            raise UserError(f"split.ratios names {absent[0]}, but the strata are: {', '.join(present.values())}.")
        if ratios:
            self.ratios = {present[plain(name)]: ratio // math.gcd(*ratios.values()) for name, ratio in ratios.items()}
        self.rows = rows.sort_values(["unit", "age", "file"])  # nothing later depends on the order of the input

    def _choose_strata(self, asked: Sequence[str] | None, is_morph: bool) -> list[str]:
        if asked is not None:
            roles = {alias: role for role in ("gender", "race") for alias in NAMES[role] if role in self.attributes}
            names = [roles.get(plain(name), name.casefold()) for name in asked]
            if absent := [name for name in names if name not in self.attributes]:
                raise UserError(
                    f"split.strata names {absent[0]}, but the attributes are: {', '.join(self.attributes) or 'none'}."
                )
            return names
        usual = [name for name in ("race", "gender") if name in self.attributes]
        varies = self.rows.groupby("subject")[self.attributes].nunique() > 1  # glasses belong to an image, not a person
        return usual + [
            name for name in self.attributes if not is_morph and name not in usual and varies[name].mean() < 0.05
        ]


def stratify(rows: pd.DataFrame, strata: Sequence[str]) -> list[Conflict]:
    """Gives each subject one value of each attribute, and adds a `stratum` such as WF, or white/F."""
    conflicts = []
    for name in strata:
        rows[name], found = settle(rows["subject"], rows[name], name)
        conflicts += found
    first, *others = [rows[name].replace("", "?") for name in strata] or [pd.Series("all", rows.index)]
    joint = "" if all(values.str.len().max() == 1 for values in (first, *others)) else "/"
    rows["stratum"] = first.str.cat(others, sep=joint) if others else first
    return conflicts


def _units(rows: pd.DataFrame) -> np.ndarray:
    """Numbers the subjects in order of ID. Those who share an image, or near copies, get one number."""
    subjects = pd.factorize(rows["subject"], sort=True)[0]
    images = rows["copy_group"] if "copy_group" in rows else rows["file"]
    named = (images != "").to_numpy()
    first_owner = pd.Series(subjects[named]).groupby(images[named].to_numpy()).transform("min").to_numpy()
    count = subjects.max() + 1
    links = coo_array((np.ones(len(first_owner)), (subjects[named], first_owner)), shape=(count, count))
    return connected_components(links, directed=False)[1][subjects]
