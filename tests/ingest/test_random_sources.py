"""Random layouts and tables with a known truth. Damaged, they give that truth or a refusal, and never anything else."""

import random
from typing import NamedTuple

from support import catalog_of_names

from ldlage import UserError

CASES = 150
FORMS = [
    "{id}/{k}.png", "{id}/{k:03d}.jpg", "{id}_{k}.png", "img/{id}-{k}.png", "{id}/visit{k}/1.png", "visit{k}/{id}.png",
    "{k}/{id}.png", "data/{id}/{id}_{k}.png", "{n}.png",
]  # fmt: skip
IDS = ["{}", "{:03d}", "P{}", "P{:02d}", "sub-{:02d}"]
RENAMED = {
    "subject": ["ID", "Participant", "volunteer", "who", "code"],
    "age": ["Age (years)", "years", "age_months", "months"],
    "file": ["Image", "", "scan"],
}


class Picture(NamedTuple):
    person: int
    age: int


def make(rng, damaged):
    """Returns the images with their truth, and the table."""
    people, each = rng.randint(8, 16), rng.randint(2, 16)
    form, spelling = rng.choice(FORMS), rng.choice(IDS)
    ages = dict(enumerate(rng.sample(range(6, 90), people), start=1))
    cells = [(person, k) for person in ages for k in range(1, each + 1)]
    if form.startswith(("{k}", "visit")):  # as many sessions as people would be the same files as the reverse layout
        cells = [(person, k) for person, k in cells if k <= 2]
    truth = {
        form.format(id=spelling.format(person), k=k, n=n): Picture(person, ages[person])
        for n, (person, k) in enumerate(cells, start=1)
    }
    by_file = "{id}" not in form or rng.random() < 0.4
    rows = [(person, name) for name, (person, _) in truth.items()] if by_file else [(person, "") for person in ages]
    harms = set(rng.sample(["folder", "images", "row", "rename", "pad", "number", "shuffle"], rng.randint(1, 3)))
    harms = harms if damaged else set()

    if "folder" in harms:
        gone = rng.sample(sorted(ages), rng.randint(1, 3))
        truth = {name: picture for name, picture in truth.items() if picture.person not in gone}
    if "images" in harms:
        truth = {name: picture for name, picture in truth.items() if rng.random() < 0.8}
    if "row" in harms:
        rows.pop(rng.randrange(len(rows)))
    if "shuffle" in harms:
        rng.shuffle(rows)
    header = {role: rng.choice(names) if "rename" in harms else role for role, names in RENAMED.items()}
    if "pad" in harms:
        spelling = spelling.partition("{")[0] + rng.choice(["{}", "{:03d}", "{:05d}"])
    columns = {
        header["subject"]: [spelling.format(person) for person, _ in rows],
        header["age"]: [ages[person] * (12 if "months" in header["age"] else 1) for person, _ in rows],
        **({header["file"]: [name for _, name in rows]} if by_file else {}),
    }
    if "number" in harms and by_file and header["subject"] != "ID":
        columns = {"id": range(1, len(rows) + 1)} | columns
    lines = [columns, *zip(*columns.values(), strict=True)]
    return truth, "".join(",".join(map(str, line)) + "\n" for line in lines)


def outcome(folder, seed, damaged):
    """Returns the catalogue, after checking every row that --skip-bad would keep; None for a refusal."""
    truth, table = make(random.Random(seed), damaged)
    try:
        catalog = catalog_of_names(folder, truth, {"t.csv": table})
    except UserError:
        return None
    rows = catalog.rows.assign(person=[truth[name].person for name in catalog.rows["source"]])
    assert rows["age"].tolist() == [truth[name].age for name in rows["source"]], seed
    assert len(rows[["subject", "person"]].drop_duplicates()) == rows["subject"].nunique(), seed
    assert rows["subject"].nunique() == rows["person"].nunique(), seed
    assert len(rows) == len(truth) or catalog.problems or +catalog.left_out, seed
    return catalog


def test_a_damaged_source_gives_the_truth_or_a_refusal(tmp_path):
    read = [outcome(tmp_path, seed, damaged=True) is not None for seed in range(CASES)]
    assert CASES / 2 < sum(read) < CASES


def test_a_whole_source_is_read_unless_its_numbers_fit_two_ways(tmp_path):
    for seed in range(CASES // 5):
        if (catalog := outcome(tmp_path, seed, damaged=False)) is None:
            truth, _ = make(random.Random(seed), damaged=False)
            assert len(truth) == len({picture.person for picture in truth.values()}) ** 2, seed
        else:
            assert (catalog.problems, +catalog.left_out) == ([], {}), seed
