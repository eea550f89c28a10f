"""Each public data set's layout, on synthetic files, recognised without flags."""

import shutil

import numpy as np
import pytest
from support import a_gei, catalog_of, frames, photos, rows_of, write

import ldlage
from ldlage import UserError
from ldlage.data.dataset import Dataset

OULP = {f"OULP-Age/GEI/{n:08d}.png": a_gei(n) for n in (1, 2, 30)} | {
    "OULP-Age/GEI_IDList_train.txt": "00000001\r\n00000030\r\n",
    "OULP-Age/GEI_IDList_test.txt": "0002\r\n",
}
OULP_TABLE = {"OULP-Age/Age_gender_info.csv": "ID,Age,Gender\n00000001,5,M\n00000002,41,F\n00000030,70,F\n"}
MVLP = {
    "subject_info_OUMVLP.csv": "ID,gender,age\r\n1,M,25\r\n2,F,9\r\n3,M,-\r\n4,F,33\r\n5,F,50\r\n",
    "ID_list.csv": "# The protocol\n# of the data set\nTraining subject ID, Testing subject ID\n1,2\n3,4\n,5\n",
}


def labelled(folder, *columns, **options):
    catalog = catalog_of(folder, **options)
    assert catalog.problems == []
    return catalog.layout.name, sorted(map(tuple, catalog.rows[list(columns)].to_numpy()))


@pytest.mark.parametrize("table", [OULP_TABLE, {"OULP-Age/Age_Gender_All.txt": "1 5 M\n2 41 F\n30 70 F\n"}])
def test_oulp_age(tmp_path, table):
    assert labelled(write(tmp_path, OULP | table), "subject", "age", "gender", "side") == (
        "OULP-Age",
        [("00000001", 5, "M", "train"), ("00000002", 41, "F", "test"), ("00000030", 70, "F", "train")],
    )


def test_an_official_test_list_is_kept_whole_or_refused(tmp_path):
    write(tmp_path, OULP | OULP_TABLE | {"OULP-Age/GEI_IDList_test.txt": "2\n99\n"})
    assert [problem.what for problem in catalog_of(tmp_path).problems] == ["subject 99 has no label"]
    write(tmp_path, {"OULP-Age/GEI_IDList_test.txt": "2\n30\n"})
    with pytest.raises(UserError, match="30 is listed for both"):
        catalog_of(tmp_path)


def test_ou_mvlp_geis_give_the_side_view(tmp_path):
    names = [f"GEI/{view}/{n:05d}.png" for view in ("000-00", "090-00", "090-01") for n in (1, 2, 3, 5)]
    write(tmp_path, MVLP | dict.fromkeys(names, a_gei()))
    sides = [("00001", "train"), ("00002", "test"), ("00005", "test")]
    assert labelled(tmp_path, "subject", "side") == ("OU-MVLP", sorted(sides * 2))
    assert all("/090-" in source for source in catalog_of(tmp_path).rows["source"])
    assert [len(catalog_of(tmp_path, {"view": view}).rows) for view in (0, "all")] == [3, 9]
    with pytest.raises(UserError, match=r"no view 45.*\[0, 90\]"):
        catalog_of(tmp_path, {"view": 45})


@pytest.mark.parametrize(
    ("layout", "walks", "frame", "tables"),
    [
        (
            "OU-MVLP",
            ["Silhouette_090-00/00001", "Silhouette_090-00/00002", "Silhouette_015-00/00002"],
            "{:04d}.png",
            MVLP,
        ),
        (
            "a silhouette tree (subject/condition/view)",
            ["090/nm-01/090", "018/bg-02/090", "090/nm-01/018"],
            "001-nm-01-090-{:03d}.png",
            {"ages.csv": "id,age\n90,25\n18,9\n"},
        ),
        (
            "Health&Gait",
            ["silhouette/PA000/UGS/WJ_1_YOLOV8", "silhouette/PA001/FGS/WoJ_2_YOLOV8", "optical_flow/PA001/UGS/WJ_1"],
            "{:03d}.jpg",
            {"participants_measures.csv": "ID,Sex,Age,Height\nPA000,0,25,170\nPA001,1,9,130\nPA002,1,40,160\n"},
        ),
        (
            "an image folder with a label table",
            ["anna/walk1", "bert/walk1"],
            "{}.png",
            {"t.csv": "id,age\nAnna,25\nBert,9"},
        ),
    ],
    ids=["mvlp", "tree", "health", "own"],
)
def test_silhouettes_become_the_geis_that_gei_makes(ray_session, tmp_path, layout, walks, frame, tables):
    source = write(tmp_path / "source", tables)
    for seed, walk in enumerate(walks):
        write(source, frames(walk, seed, frame))
    manifest = ldlage.prepare(source, tmp_path / "dataset")
    assert (manifest.layout, manifest.preprocessing.kind) == (layout, "gei")
    assert rows_of(tmp_path / "dataset")["age"].to_dict() == {walks[0]: 25, walks[1]: 9}
    data = Dataset.open(tmp_path / "dataset")
    for walk, stored in zip(data.index()["source"], next(data.pixels(data.index())), strict=True):
        assert np.array_equal(stored[..., 0], ldlage.gei(source / walk).image)


def test_morph_by_its_table_or_its_names(tmp_path):
    write(tmp_path, photos(["Album2/009055_1M54.JPG", "Album2/009055_0M53.JPG", "Album2/19066_00F41.JPG"]))
    assert labelled(tmp_path, "age", "gender") == ("MORPH-II", [(41, "F"), (53, "M"), (54, "M")])
    table = """id_num,picture_num,dob,doa,race,gender,facial_hair,age,age_diff,glasses,photo,age_dec
9055,0,01/02/1950,03/04/2003,W,M,0,53,0,0,Album2/009055_0M53.JPG,53.17
9055,1,01/02/1950,03/04/2004,W,M,0,54,366,0,Album2/009055_1M54.JPG,54.17
19066,0,01/02/1962,03/04/2003,B,F,0,41,0,0,Album2/19066_00F41.JPG,41.17
"""
    assert labelled(write(tmp_path, {"morph_2008.csv": table}), "subject", "age", "race") == (
        "MORPH-II",
        [("19066", 41.17, "B"), ("9055", 53.17, "W"), ("9055", 54.17, "W")],
    )


def test_utkface(tmp_path):
    names = [
        "25_1_2_20170116174525125.jpg.chip.jpg",
        "61_1_20170109142408075.jpg.chip.jpg",
        "3_0__20161220220410074.jpg",
    ]
    assert labelled(write(tmp_path, photos(names)), "age", "gender", "race") == (
        "UTKFace",
        [(3, "", ""), (25, "F", "asian"), (61, "", "")],
    )
    assert not catalog_of(tmp_path).has_subject_ids
    assert [problem.where for problem in catalog_of(write(tmp_path, photos(["me.jpg"]))).problems] == ["me.jpg"]


def test_fg_net(tmp_path):
    write(tmp_path, photos(["001A02.JPG", "001A43a.JPG", "002a05.JPG"]))
    assert labelled(tmp_path, "subject", "age") == ("FG-NET", [("001", 2), ("001", 43), ("002", 5)])


@pytest.mark.parametrize(
    "names", [["0007.png", "0012.png"], ["7/a.png", "12/a.png"], ["x/7_front.jpg", "x/12_side.jpg"]]
)
def test_a_table_of_subjects_finds_their_images(tmp_path, names):
    write(tmp_path, photos(names) | {"ages.csv": "ID,Age\n007,30\n012,8\n", "README.txt": "Ask before use."})
    assert labelled(tmp_path, "source", "age")[1] == sorted(zip(names, [30, 8], strict=True))


def test_two_tables_of_ages_side_by_side_are_refused(tmp_path):
    tables = {"labels/old.csv": "ID,Age\n7,30\n", "labels/new.csv": "ID,Age\n7,31\n", "README.txt": "Ask first."}
    with pytest.raises(UserError, match="Several tables"):
        catalog_of(write(tmp_path, photos(["7.png"]) | tables))


def test_ids_that_fit_two_places_in_a_path_are_refused(tmp_path):
    write(tmp_path, photos(["1/1.png", "1/2.png", "2/1.png"]) | {"ages.csv": "ID,Age\n1,30\n2,8\n"})
    with pytest.raises(UserError, match="could show subject"):
        catalog_of(tmp_path)


def test_ones_own_test_list_or_side_column(tmp_path):
    source = write(tmp_path / "source", photos(["a.png", "b.png", "c.png"]))
    write(tmp_path, {"test.txt": "2\n", "source/t.csv": "id,file,age\n1,a,5\n2,b,6\n2,c,7\n"})
    sides = labelled(source, "age", "side", test_list=str(tmp_path / "test.txt"))[1]
    assert sides == [(5, "train"), (6, "test"), (7, "test")]
    write(source, {"t.csv": "id,file,age,split\n1,a,5,Train\n2,b,6,test\n2,c,7,train\n"})
    assert [problem.what for problem in catalog_of(source).problems] == ["subject 2 is on the test side too"]


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar"])
def test_an_archive_gives_the_data_set_of_its_folder(ray_session, tmp_path, kind):
    source = write(tmp_path / "source", OULP | OULP_TABLE | {"__MACOSX/OULP-Age/GEI/._00000001.png": "x"})
    archive = shutil.make_archive(tmp_path / "packed", kind, source)
    packed = ldlage.prepare(archive, tmp_path / "from-archive")
    assert packed.fingerprint == ldlage.prepare(source, tmp_path / "from-folder").fingerprint
    assert not list((tmp_path / "from-archive").glob("*.zip"))
    inner = ldlage.prepare(f"{kind[-3:]}://OULP-Age::{archive}", tmp_path / "from-url")
    assert inner.images == {"train": 2, "test": 1}
