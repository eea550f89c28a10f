"""What `split` divides: the rows of a table or a data set, each with a subject, an age and a stratum."""

import contextlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ldlage.config import Settings
from ldlage.data.dataset import Dataset
from ldlage.data.subjects import subject_key
from ldlage.errors import UserError
from ldlage.ingest import dates
from ldlage.ingest.labels import Labels, plain, read_labels
from ldlage.ingest.problems import listing
from ldlage.io import storage
from ldlage.splits.conflicts import Conflict, settle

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

    @classmethod
    def read(
        cls, url: str, columns: Mapping[str, str], image_is_subject: bool, skip_bad: bool, settings: Settings
    ) -> Self:
        if storage.is_folder(url):
            data = Dataset.open(url)
            index = data.index().rename(columns={"source": "file"}).sort_values("file", ignore_index=True)
            cells = index[["subject", "file", "age", *data.manifest.attributes]]
            rows = index.assign(subject=index["subject"].map(subject_key))
            population = cls(cells, rows, data.manifest.attributes, data.manifest.synthetic is not None)
        else:
            labels = read_labels(url, columns, settings.data.date_format)
            labels.require_subjects(image_is_subject)
            labels.reject(labels.rows["age"][labels.rows["age"] < 0].map("the age {:g} is negative".format))
            if labels.problems and not skip_bad:
                raise UserError(f"{listing(labels.problems)}\nMend them, or pass --skip-bad.")
            rows = labels.rows[labels.rows["age"].notna() & ~labels.rows["bad"]]
            rows = rows.assign(subject=rows["subject"].map(subject_key), file=rows.get("file", ""))
            population = cls(labels.cells, rows, labels.attributes)
            population._settle_births(labels, settings.data.date_format)
        if population.rows.empty:
            raise UserError(f"{url} has no row with an age.")
        population._stratify(settings.split.strata, settings.split.ratios)
        return population

    def _settle_births(self, labels: Labels, date_format: str | None) -> None:
        """A row with an overruled date of birth gets its age anew, where its dates can be read."""
        if "birth" not in labels.found:
            return
        stated = labels.births()[self.rows.index]
        born, conflicts = settle(self.rows["subject"], stated, "birth")
        self.conflicts += conflicts
        if conflicts and "date" in labels.found:
            with contextlib.suppress(UserError):
                ages = dates.ages_between(born, labels.cell("date")[born.index], date_format, labels.table)
                ages = ages if (self.rows["age"] % 1).any() else ages // 1
                self.rows["age"] = self.rows["age"].mask((born != stated) & (ages >= 0), ages)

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
            names = [{"sex": "gender", "ethnicity": "race"}.get(name.casefold(), name.casefold()) for name in asked]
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
