"""Where names, folders and tables could be read in two ways, the result is the truth or a refusal with the way out."""

import json

import pytest
from support import a_gei, catalog_of_names, workbook, write

from ldlage import UserError

AGES = [34, 8, 61, 19, 45, 72, 27, 12, 53, 39, 66, 23, 5, 48, 30]
VISITS = [(person, visit) for person in range(6) for visit in range(3)]
FILES = [f"{3 * person + visit}.png" for person, visit in VISITS]


@pytest.fixture
def read(tmp_path):
    return lambda names, tables=None, **options: catalog_of_names(tmp_path, names, tables, **options)


def table(header, rows):
    return {"t.csv": "".join(",".join(map(str, row)) + "\n" for row in [[header], *rows])}


def column(catalog, name):
    return dict(catalog.rows[["source", name]].to_numpy())


def causes(catalog):
    return [problem.what for problem in catalog.problems]


def test_image_numbers_are_not_taken_for_subjects(read):
    names = {f"{n:03d}/{image}.png": AGES[n - 1] for n in range(1, 15) for image in range(1, 16)}
    catalog = read(names, table("subject,age", ((f"{n:03d}", age) for n, age in enumerate(AGES, 1))))
    assert (column(catalog, "age"), causes(catalog)) == (names, ["there is no image of subject 015"])

    unpadded = table("subject,age", enumerate(AGES, 1))
    with pytest.raises(UserError, match=r"could show subject.*--pattern '\{subject\}/\*'"):
        read(names, unpadded)
    assert column(read(names, unpadded, pattern="{subject}/*"), "age") == names


def test_a_number_within_a_folders_name_casts_doubt(read):
    names = {f"P{n}/{image}.png": AGES[n - 1] for n in range(1, 16) for image in range(1, 16)}
    with pytest.raises(UserError, match=r"--pattern 'P\{subject\}/\*'"):
        read(names, table("id,age", enumerate(AGES, 1)))
    assert column(read(names, table("id,age", enumerate(AGES, 1)), pattern="P{subject}/*"), "age") == names


@pytest.mark.parametrize(
    "form", ["{n}/{k}.png", "{n:03d}_{k}.png", "visit{k}/{n}.png", "{k}/{n:03d}.png", "2021/{n}/a{k}.jpg"]
)
def test_ordinary_layouts_need_no_option(read, form):
    names = {form.format(n=n, k=k): age for n, age in enumerate(AGES, 1) for k in (1, 2, 3)}
    catalog = read(names, table("id,age", enumerate(AGES, 1)))
    assert (column(catalog, "age"), catalog.rows["subject"].nunique(), causes(catalog)) == (names, 15, [])


def test_a_row_number_is_not_the_subject(read):
    rows = [(n, f"V{person}", FILES[n], AGES[person] + visit) for n, (person, visit) in enumerate(VISITS)]
    truth = {file: person for _, person, file, _ in rows}
    assert column(read(FILES, table("id,volunteer,file,age", rows)), "subject") == truth
    assert column(read(FILES, table("id,volunteer,age", [(n, v, a) for n, v, _, a in rows])), "subject") == truth
    with pytest.raises(UserError, match=r"'id' or in 'who'.*--subject-column"):
        read(FILES, table("id,who,file,age", rows))
    assert column(read(FILES, table("id,who,file,age", rows), columns={"subject": "who"}), "subject") == truth


def test_a_row_number_is_not_the_subject_where_the_paths_name_people(read):
    rows = [(n, f"{'uvwxyz'[person]}/{visit}.png", AGES[person]) for n, (person, visit) in enumerate(VISITS)]
    names = [file for _, file, _ in rows]
    with pytest.raises(UserError, match=r"never repeats.*--pattern '\{subject\}/\*'"):
        read(names, table("id,file,age", rows))
    assert read(names, table("id,file,age", rows), pattern="{subject}/*").rows["subject"].nunique() == 6

    rows = [(1, "001A02.JPG", 2), (2, "001A43.JPG", 43), (3, "002A05.JPG", 5)]
    names = [file for _, file, _ in rows]
    assert read(names, table("id,file,age", rows)).rows["subject"].tolist() == ["001", "001", "002"]
    with pytest.raises(UserError, match="show one subject"):
        read(names, table("subject,file,age", rows))


@pytest.mark.parametrize("other", ["site", "age_group", "name", "birth_year"])
def test_an_id_that_never_repeats_may_well_be_the_subject(read, other):
    ages = [age + extra for age in AGES for extra in (0, 1)]
    values = {"age_group": [a // 10 for a in ages], "birth_year": [2020 - a for a in ages]}.get(other, "abcde" * 6)
    rows = [(n, f"{age // 10}0s/{n}.png", age, value) for n, (age, value) in enumerate(zip(ages, values, strict=True))]
    assert read([row[1] for row in rows], table(f"id,file,age,{other}", rows)).rows["subject"].nunique() == 30


def test_spellings_of_one_id(read):
    rows = [("Ann Lee", "0.png", 30), ("Ann  Lee", "1.png", 31), ("1-11", "2.png", 9), ("11-1", "3.png", 9)]
    catalog = read(FILES[:6], table("subject,file,age", [*rows, ("P1", "4.png", 50), ("P001", "5.png", 51)]))
    assert (catalog.rows["subject"].nunique(), len(catalog.rows)) == (3, 4)
    assert all("P1 and P001" in cause for cause in causes(catalog)) and len(catalog.problems) == 2
    catalog = read(["P001/a.png", "p-1/b.png", "P2/a.png"], table("id,age", [("P1", 30), ("P02", 8)]))
    assert column(catalog, "subject") == {"P001/a.png": "P001", "p-1/b.png": "P001", "P2/a.png": "P2"}


@pytest.mark.parametrize(
    ("header", "cells", "options"),
    [
        ("age_months", ["18", "90"], {}),
        ("Age (months)", ["18", "90"], {}),
        ("months", ["18", "90"], {"columns": {"age": "months"}}),
        ("age_days", ["547.875", "2739.375"], {}),
        ("age,age_unit", ["18,months", "7.5,Years"], {}),
        ("age,unit", ["18,months", "7.5,years"], {}),
        ("age\n,months", ["18", "90"], {}),
        ("age", ["18 months", "7.5 y"], {}),
        ("age,age_months", ["1.5,18", "7.5,90"], {}),
        ("dob,date", ["01/01/00,07/02/01", "01/01/00,07/02/07 10:30"], {"data": {"date_format": "%m/%d/%y"}}),
    ],
)
def test_ages_are_stored_in_years(read, header, cells, options):
    assert read(FILES[:2], table(f"id,{header}", enumerate(cells)), **options).rows["age"].tolist() == [1.5, 7.5]


def test_ages_that_are_not_years_are_refused(read):
    with pytest.raises(UserError, match="does not hold years"):
        read(FILES[:15], table("id,age", enumerate(6 * age for age in AGES)))
    with pytest.raises(UserError, match=r"does not fit data\.date_format"):
        read(FILES[:1], table("id,dob,date", [(0, "01/14/1990", "03/15/2020")]), data={"date_format": "%m/%d/%y"})
    assert "not a number of" in causes(read(FILES[:1], table("id,age,age_unit", [(0, 3, "moons")])))[0]


def test_zero_is_an_age_among_babies_only(read):
    assert read(FILES[:3], table("id,age", enumerate([0, 1, 40]))).rows["age"].tolist() == [0, 1, 40]
    catalog = read(FILES[:3], table("id,age", enumerate([0, 18, 40])))
    assert catalog.rows["age"].tolist() == [18, 40] and "the age is 0" in causes(catalog)[0]


def test_sources_that_disagree_about_an_age(read):
    names = ["001A02.JPG", "002A43.JPG"]
    stated = table("file,age", zip(names, [2.5, 34], strict=True))
    assert "34, but 43 by its path" in causes(read(names, stated))[0]
    assert read(names, stated, pattern="{subject}A*").rows["age"].tolist() == [2.5, 34]

    dated = table("id,age,dob,date", [(0, 30, "1/2/1990", "3/4/2020"), (1, 30, "1/2/1970", "3/4/2020")])
    assert causes(read(FILES[:2], dated)) == [
        "the age is 30, but 50 by the years of its dates: choose with --age-column"
    ]
    assert causes(read(FILES[:2], dated, columns={"age": "age"})) == []

    with pytest.raises(UserError, match="disagree about 1"):
        read(FILES[:2], {"t.csv": "id,age\n0,9\n1,30\n", "notes/corrected.csv": "id,age\n1,40\n"})
    assert len(read(FILES[:2], dict.fromkeys(["t.csv", "copy.csv"], "id,age\n0,9\n1,30\n")).rows) == 2


@pytest.mark.parametrize("form", ["{n}/{view:03d}/nm-01.png", "{n:03d}-nm-01-{view:03d}.png", "view{view}/{n}.png"])
def test_a_view_is_found_wherever_the_path_states_it(read, tmp_path, form):
    names = [form.format(n=n, view=view) for n in (1, 2) for view in (0, 18, 90)]
    ages = table("id,age", [(1, 30), (2, 8)])
    write(tmp_path, dict.fromkeys(names, a_gei()))
    catalog = read(names, ages, data={"kind": "gei"})
    assert (sorted(catalog.rows["source"]), catalog.left_out["in other views (data.view)"]) == (names[2::3], 4)
    assert len(read(names, ages, data={"kind": "gei", "view": "all"}).rows) == len(read(names, ages).rows) == 6


def test_sides_from_a_column_that_holds_them_or_from_folders(read):
    rows = [(0, 9, "indoor", "train"), (1, 30, "outdoor", "test")]
    for header in ("id,age,subset,split", "id,age,light,usage"):
        assert read(FILES[:2], table(header, rows)).rows["side"].tolist() == ["train", "test"]
    crossed = table("id,age,subset,split", [(0, 9, "test", "train"), (1, 30, "train", "test")])
    with pytest.raises(UserError, match="--side-column"):
        read(FILES[:2], crossed)
    assert read(FILES[:2], crossed, columns={"side": "split"}).rows["side"].tolist() == ["train", "test"]

    names = ["test/0.png", "train/1.png"]
    assert read(names, table("id,age", [(0, 9), (1, 30)])).rows["side"].tolist() == ["test", "train"]
    assert not read([*names, "train/0.png"], table("id,age", [(0, 9), (1, 30)])).official_sides
    with pytest.raises(UserError, match="by the folders"):
        read(names, table("id,age,subset,split", rows))


@pytest.mark.parametrize("listed", ["b.png\nc.png\n", "img/b\nimg/c\n", "b.png, c.png", "file,age\nb.png,6\nc.png,7\n"])
def test_a_test_list_of_images(read, tmp_path, listed):
    tables = table("file,age", [("a", 5), ("b", 6), ("c", 7)]) | {"lists/test.txt": listed}
    names = ["img/a.png", "img/b.png", "img/c.png"]
    catalog = read(names, tables, test_list=str(tmp_path / "lists/test.txt"), image_is_subject=True)
    assert (catalog.rows["side"].tolist(), causes(catalog)) == (["train", "test", "test"], [])


@pytest.mark.parametrize("listed", ["", "\n\n", "id\n", "# nobody yet\n", "77\n"])
def test_a_test_list_of_nobody_is_refused(read, tmp_path, listed):
    with pytest.raises(UserError, match=r"test\.txt"):
        read(FILES[:2], table("id,age", [(0, 9), (1, 30)]) | {"test.txt": listed}, test_list=str(tmp_path / "test.txt"))


def test_stray_quotes_swallow_no_rows(read):
    with pytest.raises(UserError, match="quotation mark in row 2"):
        read(FILES[:3], {"t.csv": 'id,age,note\n0,9,"tall\n1,30,\n2,40,"short\n'})
    assert len(read(FILES[:3], {"t.csv": 'id,age,note\n0,9,"tall,\nthin"\n1,30,5\'10"\n2,40,\n'}).rows) == 3


def test_every_visible_sheet_is_read_with_its_merged_cells(read):
    header = ["subject", "file", "age"]
    sheets = {
        "Lund": [header, ["A", "0.png", 30], [None, "1.png", None]],
        "draft": [header, ["A", "0.png", 99]],
        "Osaka": [["Person", "Image", "Age"], ["B", "2.png", 8]],
        "Summary": [["age", "count"], [30, 2]],
    }
    catalog = read(FILES[:3], {"t.xlsx": workbook(sheets, hidden=["draft"], merged=["A2:A3", "C2:C3"])})
    assert catalog.rows[["subject", "age"]].to_numpy().tolist() == [["A", 30], ["A", 30], ["B", 8]]


def test_sheets_called_train_and_test_are_the_sides(read):
    sheets = {"Test": [["id", "age"], [0, 9]], "Train": [["id", "age"], [1, 30]]}
    assert read(FILES[:2], {"t.xlsx": workbook(sheets)}).rows["side"].tolist() == ["test", "train"]


def test_a_file_is_looked_for_in_its_subjects_folder(read):
    catalog = read(["a/1.png", "b/1.png"], table("subject,file,age", [("b", "1.png", 30), ("a", "1.png", 9)]))
    assert column(catalog, "age") == {"a/1.png": 9, "b/1.png": 30}


RECORDS = [{"id": 0, "age": 9}, {"id": 1, "age": 30.5}]


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(RECORDS),
        json.dumps({"version": 1, "labels": RECORDS}),
        json.dumps({"0": {"age": 9}, "1": {"age": 30.5}}),
        json.dumps({"0": 9, "1": 30.5}),
        json.dumps({"id": [0, 1], "age": [9, 30.5]}),
        json.dumps({"id": {"0": 0, "1": 1}, "age": {"0": 9, "1": 30.5}}),
        "\n".join(map(json.dumps, RECORDS)),
    ],
    ids=range(7),
)
def test_json_labels(read, tmp_path, text):
    catalog = read(FILES[:2], {"t.json": text}, labels=str(tmp_path / "t.json"))
    assert column(catalog, "age") == {"0.png": 9, "1.png": 30.5}


@pytest.mark.parametrize("header", ["name", "Nom"])
def test_names_are_no_attributes(read, header):
    rows = [(n // 6, f"{n}.png", 30, "uvwx"[n // 6], "AB"[n // 12]) for n in range(24)]
    assert read([row[1] for row in rows], table(f"subject,file,age,{header},site", rows)).attributes == ["site"]


def test_our_own_predictions_are_no_labels(read, tmp_path):
    tables = {"predictions.csv": "source,age,std,lower,upper,subject\n001A02.JPG,44,1,40,48,1\n"}
    assert read(["001A02.JPG"], tables).rows["age"].tolist() == [2]
    assert read(["1.png"], tables | {"meta/t.csv": "id,age\n1,9\n"}).rows["age"].tolist() == [9]
    with pytest.raises(UserError, match="estimates"):
        read(["1.png"], tables)


def test_tables_without_ages_are_passed_over(read):
    others = {"folds.csv": "id,subset,split\n1,test,train\n", "boxes.csv": "id,id\n1,2,3\n", "a.json": "{"}
    assert read(["1.png"], others | table("id,age", [(1, 9)])).rows["age"].tolist() == [9]


def test_other_files_are_counted_and_pickles_explained(read):
    catalog = read(["001A02.JPG", "a.mp4", "b.mp4", "read.pdf"])
    assert +catalog.left_out == {"not an image or a table (.mp4, .pdf)": 3}
    with pytest.raises(UserError, match=r"pickle.*silhouettes"):
        read(["001/nm-01/090/090.pkl"])
