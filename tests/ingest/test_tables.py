"""Label tables as people save them."""

import datetime
import io

import openpyxl
import pandas as pd
import pytest
from support import catalog_of, photos, write

import ldlage
from ldlage import UserError

IMAGES = ["img/007_a.png", "img/007_b.png", "img/012.png", "img/josé.png", "img/120.png"]
CLEAN = """subject,file,age,gender
007,img/007_a.png,30.5,M
007,img/007_b.png,31,M
012,img/012.png,8,F
033,img/josé.png,64.25,M
120,img/120.png,47,F
"""
ROWS = [line.split(",") for line in CLEAN.splitlines()]


def workbook(rows):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet()
    for row in rows:
        sheet.append(row)
    book.save(out := io.BytesIO())
    return out.getvalue()


def with_dates(spell):
    born = ["1990-01-14", "1990-01-14", "2012-02-29", "1950-01-01", "1970-12-31"]
    taken = ["2020-07-15", "2021-01-14", "2020-02-29", "2014-04-01", "2017-12-31"]
    dates = [[spell(datetime.date.fromisoformat(d)) for d in pair] for pair in zip(born, taken, strict=True)]
    return [["subject", "file", "Date of birth", "Date", "gender"]] + [
        [*row[:2], *pair, row[3]] for row, pair in zip(ROWS[1:], dates, strict=True)
    ]


def as_csv(rows):
    return "".join(",".join(row) + "\n" for row in rows)


FORMS = {
    "bom.csv": CLEAN.encode("utf-8-sig"),
    "utf16.txt": CLEAN.replace(",", "\t").encode("utf-16"),
    "windows.csv": CLEAN.replace("\n", "\r\n").replace("/", "\\").encode("cp1252"),
    "mac.csv": CLEAN.replace("\n", "\r"),
    "tabs.tsv": CLEAN.replace(",", "\t"),
    "spaces.txt": CLEAN.replace(",", "   "),
    "semicolons.csv": "sep=;\n" + CLEAN.replace(",", ";").replace("30.5", "30,5").replace("64.25", "64,25"),
    "titled.csv": "Gait study, 2026\n\n,,,\n" + CLEAN.replace("\n012", "\n\n,,,\n012") + "\n\n",
    "padded.csv": CLEAN.replace(",", " , ").replace("\n", ",\n"),
    "shouted.csv": CLEAN.upper().replace("SUBJECT", "Subject ID").replace("AGE", "Age (years)"),
    "exponents.csv": CLEAN.replace("30.5", "3.05E+01").replace(",8,", ",8 years,"),
    "no zeros.csv": CLEAN.replace("\n00", "\n").replace("\n0", "\n"),
    "words.csv": CLEAN.replace(",M", ",male").replace(",F", ",Female").replace("gender", "Sex"),
    "bare names.csv": CLEAN.replace("img/", "").replace(".png", ""),
    "full paths.csv": CLEAN.replace("img/", "C:\\Users\\lab\\img\\"),
    "decomposed.csv": CLEAN.replace("é", "e\u0301"),
    "reversed.csv": as_csv([ROWS[0], *ROWS[:0:-1], ROWS[1]]),
    "book.xlsx": workbook([["Study"], [], ROWS[0], *([int(r[0]), r[1], float(r[2]), r[3]] for r in ROWS[1:])]),
    "table.parquet": pd.read_csv(io.StringIO(CLEAN)).to_parquet(),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write(tmp_path_factory.mktemp("images"), photos(IMAGES))


@pytest.fixture
def read(folder, tmp_path):
    def read(table, name="labels.csv", **options):
        return catalog_of(folder, labels=str(write(tmp_path, {name: table}) / name), **options)

    return read


@pytest.fixture(scope="module")
def clean(ray_session, folder, tmp_path_factory):
    scratch = write(tmp_path_factory.mktemp("clean"), {"labels.csv": CLEAN})
    return ldlage.prepare(folder, scratch / "dataset", labels=scratch / "labels.csv")


def test_the_clean_table(read):
    rows = read(CLEAN).rows.set_index("source").loc[IMAGES]
    assert rows[["subject", "age", "gender"]].to_numpy().tolist() == [
        ["7", 30.5, "M"], ["7", 31, "M"], ["12", 8, "F"], ["33", 64.25, "M"], ["120", 47, "F"],
    ]  # fmt: skip


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_data_set(clean, folder, tmp_path, name):
    labels = write(tmp_path, {name: FORMS[name]}) / name
    assert ldlage.prepare(folder, tmp_path / "dataset", labels=labels).fingerprint == clean.fingerprint


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("cp932", ["山田", "佐藤", "鈴木"]),
        ("cp932", ["歩行1", "歩行2", "歩行3"]),
        ("cp932", ["やまだ", "b", "c"]),
        ("cp1252", ["müller", "b", "c"]),
        ("cp1252", ["françois", "rené", "søren"]),
        ("cp1252", ["Émile", "b", "c"]),
        ("gbk", ["张伟", "王芳", "李娜"]),
        ("cp1251", ["Анна", "b", "c"]),
        ("cp949", ["김민수", "이서연", "박지훈"]),
        ("utf-8", ["Fuë Gôrô-Loçtéré", "b", "c"]),
        ("utf-8", ["山田", "müller", "c"]),
    ],
)
def test_file_names_in_old_encodings(tmp_path, encoding, names):
    table = "ID,file,age\n" + "".join(f"{n},{name}.png,2{n}\n" for n, name in enumerate(names))
    catalog = catalog_of(write(tmp_path, photos(f"{n}.png" for n in names) | {"t.csv": table.encode(encoding)}))
    assert catalog.problems == []
    assert dict(catalog.rows[["source", "age"]].to_numpy()) == {f"{name}.png": 20 + n for n, name in enumerate(names)}


def test_columns_can_be_named(read):
    table = CLEAN.replace("subject,file,age", "被験者,画像,年齢").replace("033,img/josé.png,64.25,M\n", "")
    catalog = read(table.encode("cp932"), columns={"subject": "被験者", "file": "画像", "age": "年齢"})
    assert sorted(catalog.rows["age"]) == [8, 30.5, 31, 47]
    with pytest.raises(UserError, match="no column 'patient'"):
        read(CLEAN, columns={"subject": "patient"})


@pytest.mark.parametrize(
    "spelling", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%b-%Y", "%Y%m%d", "%Y-%m-%d 00:00:00", "excel"]
)
def test_ages_from_dates(read, spelling):
    if spelling == "excel":
        catalog = read(workbook(with_dates(lambda date: date)), "dates.xlsx")
    else:
        catalog = read(as_csv(with_dates(lambda date: date.strftime(spelling))))
    assert catalog.rows.set_index("source")["age"][IMAGES].tolist() == [30.5, 31, 8, 64.249, 47]


def test_ambiguous_dates_are_refused_until_their_format_is_given(read):
    table = "subject,file,dob,date\n1,012.png,01/01/2000,01/07/2020\n"
    with pytest.raises(UserError, match=r"row 2: 01/07/2020 .* data.date_format"):
        read(table)
    assert read(table, data={"date_format": "%d/%m/%Y"}).rows["age"].tolist() == [20.497]


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("subject,file,dob,date\n1,012.png,14/01/55,14/07/20\n", "row 2: the year"),
        ("subject,file,dob,date\n1,012.png,14/01/1955,15/07/2020\n2,120.png,01/14/1955,01/02/2020\n", "row 3"),
        (CLEAN.replace("30.5", "30,5"), "row 2: it has 5 cells"),
        (CLEAN.replace("gender", "Age"), "two columns"),
        (CLEAN.replace("age", "years old?"), "no header with an age column"),
        (CLEAN.replace("img/012", '"img/012'), "never closed"),
        ("file,age\n012.png,8\n", "--subject-column or.*--image-is-subject"),
        ("", "no header"),
    ],
    ids=range(8),
)
def test_an_unclear_table_is_refused_with_the_cause(read, table, cause):
    with pytest.raises(UserError, match=cause):
        read(table)


@pytest.mark.parametrize(
    ("change", "rows", "cause"),
    [
        (("007,img/007_b", "7,img/007_b"), [2, 3], "IDs 007 and 7"),
        (("120,img/120.png", "012,img/012.png"), [4, 6], "rows 4, 6 disagree"),
        ((",8,", ",eight,"), [4], "'eight' is not a number"),
        ((",8,", ",-8,"), [4], "outside 0 to 100"),
        ((",8,", ",100.2,"), [4], "outside 0 to 100"),
        (("012,img", ",img"), [4], "names no subject"),
        (("012,img", "1.2E+11,img"), [4], "rounded the ID"),
        (("img/012", "other/012"), [4], "no image other/012.png"),
    ],
    ids=range(8),
)
def test_a_bad_row_is_named(read, change, rows, cause):
    catalog = read(CLEAN.replace(*change))
    assert [int(problem.where.rpartition("row ")[2]) for problem in catalog.problems] == rows
    assert all(cause in problem.what for problem in catalog.problems)
    assert len(catalog.rows) == (3 if len(rows) == 2 else 4)


def test_unknown_ages_are_left_out_and_counted(read):
    catalog = read(CLEAN.replace(",8,", ",-,").replace(",47,", ",,"))
    assert (len(catalog.rows), +catalog.left_out, catalog.problems) == (3, {"of unknown age": 2}, [])


def test_categories_become_attributes_and_names_do_not(tmp_path):
    table = "ID,age,sex,Site,name\n" + "".join(f"{n},30,{n % 2},{'AB'[n > 5]},person {n}\n" for n in range(12))
    catalog = catalog_of(write(tmp_path, photos(f"{n}.png" for n in range(12)) | {"labels.csv": table}))
    assert catalog.attributes == ["gender", "site"]
    assert set(catalog.rows["gender"]) == {"0", "1"}
