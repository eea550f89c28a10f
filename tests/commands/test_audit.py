import pytest
from support import a_photo, cli, encoded, photos, workbook, write

import ldlage
from ldlage import UserError


def test_one_table_with_leakage_and_conflicts(tmp_path):
    table = "ID;File;Age;Sex;Fold\n007;a.png;20;M;Train\n7;b.png;21;F;test\n8;c.png;30;F;train\n9;c.png;31;F;TEST\n"
    printed = cli("audit", write(tmp_path, {"t.csv": table}) / "t.csv", status=1).stdout
    for line in (
        "Subjects on two sides: 1\n  7: TEST, TRAIN",
        "c.png in TEST, c.png in TRAIN",
        "gender: F in 1 row, M in 1 row",
    ):
        assert line in printed
    assert "c.png is 30, c.png is 31" in printed


def test_conflicts_alone_are_no_leakage(tmp_path):
    write(tmp_path, {"t.csv": "id,dob,group\n1,1980-01-01,a\n1,1981-01-01,a\n2,1990-01-01,b\n"})
    printed = cli("audit", tmp_path / "t.csv", "--side-column", "group").stdout
    assert "Label conflicts: 1" in printed and printed.endswith("No leakage found.\n")


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("00000001\n00000002\n", "2\r\n3\r\n"),
        ("subject,age\n1,20\n2,30\n", "subject,age\n2,31\n3,40\n"),
        ("Album2/001_0M20.JPG 20\nAlbum2/002_0F30.JPG 30\n", "002_1F31.JPG,31\n003_0M40.JPG,40\n"),
        ("file,age\n001A20.JPG,20\n002A30.JPG,30\n", "002A31.JPG\n003A40.JPG\n"),
    ],
)
def test_a_file_for_each_side(tmp_path, train, test):
    write(tmp_path, {"train.txt": train, "test.txt": test})
    found = ldlage.audit(tmp_path / "train.txt", tmp_path / "test.txt")
    assert (found.subjects, found.subjects_on_two_sides) == (3, [("2", "test.txt, train.txt")])


def test_renamed_copies_are_found_by_their_pixels(tmp_path):
    table = "id,file,split\n1,a.png,train\n2,b.png,train\n3,c.bmp,test\n4,gone.png,test\n"
    write(tmp_path, photos(["a.png", "b.png"]) | {"c.bmp": encoded(a_photo(0), "BMP"), "t.csv": table})
    assert not ldlage.audit(tmp_path / "t.csv").leaks
    found = ldlage.audit(tmp_path / "t.csv", images=tmp_path)
    assert (found.compared_by_pixels, found.images_on_two_sides[0].detail) == (3, "c.bmp in TEST, a.png in TRAIN")


def test_a_prepared_data_set_is_clean(dataset):
    found = ldlage.audit(dataset)
    assert (found.leaks, found.images, found.compared_by_pixels) == (False, {"train": 300, "test": 300}, 600)


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("file,split\na.png,train\nb.png,test\n", "no subject column"),
        ("id,age\n1,20\n", "no column of sides"),
        ("id,split\n1,train\n2,train\n", "one side"),
    ],
)
def test_what_cannot_be_judged_is_not_called_clean(tmp_path, table, cause):
    with pytest.raises(UserError, match=cause):
        ldlage.audit(write(tmp_path, {"t.csv": table}) / "t.csv")


@pytest.mark.parametrize(
    ("train", "test", "leaking"),
    [
        ("000915_0M35\n000916_0F20\n", "000915_1M36\n000917_0M40\n", "915"),
        ("001A02\n002A30\n", "002A31\n003A40\n", "2"),
        ("1 P01\n2 P02\n", "1 P03\n2 P02\n", "p02"),
        ("1 017\n2 018\n", "1 019\n2 018\n", "18"),
        ("P01,P02\n", "P03, P02", "p02"),
        ("1,2,2\n", "3,2\n", "2"),
        ("P01,P02\nP02\n", "P03;P02\n", "p02"),
        ("P-01\nP-02\n", "Test subjects\nP-03\np2\n", "p-02"),
        ("Ann Lee\nBo Berg\n", "Cy Berg\nbo  berg\n", "bo berg"),
        ("Subject 1\nSubject 2\n", "Subject 3\nSubject 2\n", "subject 2"),
        ("id,volunteer,file\n1,A,a\n2,A,b\n3,B,c\n", "id,volunteer,file\n4,B,d\n5,C,e\n", "b"),
    ],
)
def test_lists_as_people_write_them(tmp_path, train, test, leaking):
    write(tmp_path, {"train.txt": train, "test.txt": test})
    found = ldlage.audit(tmp_path / "train.txt", tmp_path / "test.txt")
    assert (found.subjects, [name for name, _ in found.subjects_on_two_sides]) == (3, [leaking])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.csv", "id,volunteer,file,split\n1,A,a.png,train\n2,B,b.png,train\n3,B,c.png,test\n"),
        ("t.csv", "id,subset,split\nA,x,train\nB,x,training\nB,x,test\n"),
        ("t.csv", "Training subject ID, Testing subject ID\nA,B\nB,\n"),
        ("t.json", '{"train": ["A", "B"], "test": ["B"]}'),
        ("t.xlsx", workbook({"old": [["id"], ["A"]], "train": [["id"], ["A"], ["B"]], "test": [["B"]]}, ["old"])),
        (
            "t.xlsx",
            workbook({"1": [["id", "set"], ["A", "train"], ["B", "train"]], "2": [["id", "set"], ["B", "test"]]}),
        ),
    ],
    ids=range(6),
)
def test_one_file_with_both_sides(tmp_path, name, content):
    assert ldlage.audit(write(tmp_path, {name: content}) / name).subjects_on_two_sides == [("b", "TEST, TRAIN")]


def test_a_pattern_names_the_subjects_and_what_was_understood_is_printed(tmp_path, capfd):
    write(tmp_path, {"a.txt": "ann/1.png\nbo/1.png\n", "b.txt": "bo/2.png\n"})
    found = ldlage.audit(tmp_path / "a.txt", tmp_path / "b.txt", pattern="{subject}/*", all=True)
    assert (found.subjects_on_two_sides, found.listed) == ([("bo", "a.txt, b.txt")], None)
    assert "Subject: from the path, as {subject}/*\n    ann/1.png: subject ann\n" in capfd.readouterr().err
