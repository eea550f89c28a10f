import json
import re

import numpy as np
import pandas as pd
import pytest
from morph import morph_table
from scipy.stats import ks_2samp
from support import catalog_of_names, cli, photos, write

import ldlage
from ldlage import UserError
from ldlage.config import Settings
from ldlage.ingest.hints import Hints
from ldlage.splits import assignment
from ldlage.splits.population import Population
from ldlage.splits.quotas import SUBSETS

pytestmark = pytest.mark.usefixtures("ray_session")
QUICK = {"split.seeds": 50, "split.keep": 1}
TABLE_2 = {
    "S1": [1285, 1285, 3855, 3855, 0, 0, 10280, 2570, 7710],
    "S2": [1285, 1285, 3855, 3855, 0, 0, 10280, 2570, 7710],
    "R": [0, 3150, 220, 28980, 144, 1850, 34344, 3294, 31050],
    "Overall": [2570, 5720, 7930, 36690, 144, 1850, 54904, 8434, 46470],
}


@pytest.fixture(scope="module")
def morph(tmp_path_factory):
    morph_table().to_csv(path := tmp_path_factory.mktemp("morph") / "morph.csv", index=False)
    return path


@pytest.fixture(scope="module")
def out(morph):
    cli("split", morph, morph.parent / "out", "split.seeds=2000", "split.keep=2")
    return morph.parent / "out"


def small(seed=0, subjects=120):
    rng = np.random.default_rng(seed)
    person = np.arange(subjects).repeat(rng.integers(1, 6, subjects))
    ages = rng.integers(18, 70, subjects)[person] + rng.integers(0, 3, len(person))
    return pd.DataFrame({"id": person, "file": map("{}.png".format, range(len(person))), "age": ages}).assign(
        sex=np.where(person % 3, "M", "F"),
        site=np.where(person % 2, "Osaka", "Lund"),
        glasses=rng.integers(0, 2, len(person)),
    )


def split(table, folder, overrides=QUICK, **options):
    write(folder, {"table.csv": table if isinstance(table, str) else table.to_csv(index=False)})
    summary = ldlage.split(folder / "table.csv", folder / "out", overrides=overrides, **options)
    return summary, pd.read_csv(folder / "out/assignment.csv")


def test_every_seed_gives_table_2(morph):
    population = Population.read([str(morph)], Hints(), False, Settings())
    rows, pool = population.rows, population.pool()
    assert (len(rows), rows["subject"].nunique()) == (54_904, 13_547)
    strata = pd.Index(["WF", "BF", "WM", "BM"]).get_indexer(rows["stratum"])
    strata = np.where(strata < 0, 4 + (rows["gender"] == "M"), strata)
    for seed in range(500):
        cells = np.bincount(6 * pool.deal(seed)[rows["unit"]] + strata, minlength=18).reshape(3, 6)
        assert cells.tolist() == [TABLE_2[subset][:6] for subset in SUBSETS]


def test_the_report_has_the_papers_tables_and_figures(out):
    report = (out / "report.html").read_text()
    images, subjects, others, ages, _ = (
        {
            name: re.findall(r"<td>(.*?)</td>", line)
            for name, line in re.findall(r"<tr><th>([^<]+)</th>(.*?)</tr>", table, re.S)
        }
        for table in report.split("<table>")[1:]
    )
    assert images == {name: [f"{n:,}" for n in line] for name, line in TABLE_2.items()}
    assert subjects["Overall"] == ["624", "1,477", "2,048", "8,790", "40", "568", "13,547", "2,141", "11,406"]
    assert others["Images in R"] == ["13", "99", "32", "140", "1,646", "64", "1,994", "144", "1,850"]
    assert list(ages) == ["S1", "S2", "W"] and report.count("<figure>") == 3


@pytest.mark.parametrize("file", ["assignment.csv", "candidates/2.csv"])
def test_candidates_are_complete_disjoint_and_refined(morph, out, file):
    rows = pd.read_csv(out / file)
    assert rows.drop(columns="subset").equals(pd.read_csv(morph))
    assert rows.groupby("id_num")["subset"].nunique().max() == 1
    assert rows["subset"].value_counts().to_dict() == {"S1": 10280, "S2": 10280, "R": 34344}

    def ks(some):
        return ks_2samp(
            *(some["age_dec"][some["subset"] == subset] for subset in ("S1", "S2")), method="asymp"
        ).statistic

    assert ks(rows) <= 0.004
    assert max(ks(some) for _, some in rows[rows["subset"] != "R"].groupby(["race", "gender"])) <= 0.012
    summary = json.loads((out / "summary.json").read_text())
    assert summary["exact"] and summary["candidates"][file != "assignment.csv"]["ks"] == pytest.approx(ks(rows))
    assert not ldlage.audit(out / file).leaks


def test_the_result_depends_on_neither_workers_nor_the_order_of_rows(tmp_path):
    settings = {"split.seeds": 2500, "split.keep": 3}
    one, rows = split(small(), tmp_path / "one", settings | {"split.workers": 1})
    two, shuffled = split(small().sample(frac=1, random_state=0), tmp_path / "two", settings)
    assert one == two
    assert rows.set_index("file")["subset"].to_dict() == shuffled.set_index("file")["subset"].to_dict()


def test_the_paper_recipe_keeps_the_best_seeds_as_they_are(tmp_path):
    summary, _ = split(small(), tmp_path, {"split.seeds": 1200, "split.keep": 3}, config="paper")
    pool = Population.read([str(tmp_path / "table.csv")], Hints(), False, Settings()).pool()
    expected = sorted((*pool.distance(pool.deal(seed)), seed) for seed in range(1, 1201))[:3]
    assert [(each["ad"], each["ks"], each["seed"]) for each in summary["candidates"]] == expected
    assert summary["candidates"][0]["ad_p"] > 0.9


def test_other_tables_balance_on_what_belongs_to_a_person(tmp_path):
    summary, rows = split(small(), tmp_path)
    assert summary["strata"] == ["gender", "site"]
    counts = rows.groupby(["sex", "site", "subset"]).size().unstack(fill_value=0)
    assert counts["S1"].equals(counts["S2"]) and counts["R"].max() == 1
    assert not summary["exact"] and "Exact counts are impossible" in summary["notes"][0]


def test_strata_and_ratios_are_settings(tmp_path):
    write(tmp_path, {"table.csv": small().to_csv(index=False)})
    cli(
        "split",
        tmp_path / "table.csv",
        tmp_path / "out",
        "split.strata=[Sex]",
        "split.ratios={f: 2, m: 2}",
        "split.seeds=9",
    )
    rows = pd.read_csv(tmp_path / "out/assignment.csv")
    assert set(rows[rows["subset"] != "R"].groupby(["sex", "subset"]).size()) == {(rows["sex"] == "F").sum() // 2}
    for settings, cause in (
        ({"split.ratios": {"X": 1}}, "strata are: F/lund"),
        ({"split.strata": ["race"]}, "attributes are"),
    ):
        with pytest.raises(UserError, match=cause):
            ldlage.split(tmp_path / "table.csv", tmp_path / "other", overrides=settings)
    with pytest.raises(UserError, match="already holds"):
        ldlage.split(tmp_path / "table.csv", tmp_path / "out")


def test_conflicts_are_settled_and_listed(tmp_path):
    table = "id,gender,dob,doa,age,note\n1,M,1/14/1980,1/15/2005,25,=1+1\n1,M,01/14/1980,1/15/2006,26,-3\n"
    table += (
        "1,F,1/14/1970,1/15/2007,37,\n2,M,1/14/1990,1/15/2010,20,\n2,M,,1/15/2011,21,\n2,,1/14/1990,1/15/2012,22,\n"
    )
    summary, rows = split(table + "3,M,1/14/1990,1/15/2012,-,\n", tmp_path)
    assert [(each["subject"], each["column"], each["chosen"]) for each in summary["conflicts"]] == [
        ("1", "birth", "01/14/1980"), ("1", "gender", "M"),
    ]  # fmt: skip
    assert (summary["images"]["S1"], summary["ages"]["W"]["max"], summary["rows_left_out"]) == ({"M": 3}, 27, 1)
    assert rows["note"][:2].tolist() == ["'=1+1", "-3"] and rows["subset"].isna().tolist() == [False] * 6 + [True]


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("id,age\n1,20\n1,21\n", "no S1 and S2"),
        ("file,age\na.png,20\n", "no subject column"),
        ("id,age\n1,x\n", "row 2"),
    ],
)
def test_what_cannot_be_split_is_refused(tmp_path, table, cause):
    with pytest.raises(UserError, match=cause):
        split(table, tmp_path)
    assert not (tmp_path / "out").exists()


def test_subjects_who_share_an_image_stay_together(tmp_path):
    images = photos(f"{n}.png" for n in range(20))
    images |= {f"{n + 20}.png": images[f"{n}.png"] for n in range(20)}
    write(tmp_path / "source", images | {"t.csv": "id,age\n" + "".join(f"{n},{20 + n % 20}\n" for n in range(40))})
    ldlage.prepare(tmp_path / "source", tmp_path / "data", overrides={"data.test_share": 0})
    ldlage.split(tmp_path / "data", tmp_path / "out", overrides=QUICK)
    assert not ldlage.audit(tmp_path / "out", images=tmp_path / "data").leaks


def test_guo_and_mus_scheme_matches_ages_and_leaks(morph, tmp_path):
    summary = ldlage.split(morph, tmp_path, overrides={"split.scheme": "guo-mu", "split.keep": 1})
    rows = pd.read_csv(tmp_path / "assignment.csv")
    used = rows[rows["subset"] != "R"]
    for _, some in used.groupby("gender"):
        ages = pd.crosstab(some["age"], [some["race"], some["subset"]])
        assert ages.shape[1] == 4 and (ages.nunique(axis=1) == 1).all()
    assert (used["gender"] == "M").sum() == 3 * (used["gender"] == "F").sum() > 14_000
    assert summary["subjects_on_two_sides"] == len(ldlage.audit(tmp_path).subjects_on_two_sides) > 13_547 / 2
    assert "This split leaks" in (tmp_path / "report.html").read_text()


def test_an_unnamed_file_column_is_kept_for_prepare(tmp_path):
    table = small().rename(columns={"file": ""})
    split(table, tmp_path)
    catalog = catalog_of_names(tmp_path, table[""], labels=str(tmp_path / "out/assignment.csv"))
    assert dict(catalog.rows[["source", "age"]].to_numpy()) == dict(table[["", "age"]].to_numpy())


def test_a_column_called_male_gives_the_papers_ratios(tmp_path):
    table = small().drop(columns=["sex", "site"])
    table = table.assign(Male=np.where(table["id"] % 4, 1, -1), race=np.where(table["id"] % 3, "B", "W"))
    summary, rows = split(table, tmp_path)
    assert summary["ratios"] == {"WF": 1, "BF": 1, "WM": 3, "BM": 3}
    assert rows["Male"][rows["subset"] == "S1"].mean() == 0.5


def test_several_lists_are_split_as_one(tmp_path):
    lines = [f"{row.id:06d}_{row.Index}{row.sex}{row.age}\n" for row in small().itertuples()]
    write(tmp_path, {"a.txt": "".join(lines[::2]), "b.txt": "".join(lines[1::2])})
    cli("split", tmp_path / "a.txt", tmp_path / "b.txt", tmp_path / "out", "split.seeds=9", "split.keep=1")
    found = ldlage.audit(tmp_path / "out")
    assert (found.subjects, sum(found.images.values()), found.leaks) == (120, len(lines), False)


def test_a_split_remembers_how_its_table_was_read(tmp_path):
    table = small().assign(file=lambda rows: rows["id"].astype(str) + "/" + rows["file"])
    split(table.rename(columns={"id": "Nr"}), tmp_path / "named", subject_column="Nr")
    split(table.drop(columns="id"), tmp_path / "paths", pattern="{subject}/*")
    assert [ldlage.audit(tmp_path / name / "out").subjects for name in ("named", "paths")] == [120, 120]


def test_an_older_split_keeps_the_subjects_that_it_was_made_with(tmp_path):
    rows = "id,volunteer,age,subset\nP1,A,20,S1\nP001,A,20,S2\nAnn  Lee,B,30,S1\nAnn Lee,B,30,S2\n"
    write(tmp_path, {"assignment.csv": rows, "summary.json": '{"format_version": 1, "candidates": []}'})
    given = assignment.read_assignment(str(tmp_path / "assignment.csv"), {}, False)
    index = pd.DataFrame({"subject": ["P1", "P001", "Ann  Lee", "Ann Lee"]})
    assert assignment.rows_in_dataset(given, index)["side"].tolist() == ["S1", "S2", "S1", "S2"]
    assert ldlage.audit(tmp_path).leaks
