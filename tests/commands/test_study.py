"""A small study: videos and a spreadsheet in, the same rows out; and boxes that crop photos."""

import dataclasses
import io

import filming
import numpy as np
import pandas as pd
import pytest
from support import a_gei, a_gif, a_photo, cli, frames, rows_of, walker, workbook, write

import ldlage
from ldlage import UserError
from ldlage.data.dataset import Dataset
from ldlage.images.pixels import Preprocessing
from ldlage.ingest.study import read_study

PHOTO = Preprocessing.of("photo")


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    clip = filming.video([filming.Actor(walker(3))], 2.8, shape=(216, 320))
    files = {"P1/a.mp4": clip, "P1/b.gif": a_gif(3), "P2/a.png": a_gei(2), "P2/bad.png": "x"} | frames("P3/walk", 4)
    return write(tmp_path_factory.mktemp("study"), {f"walks/{name}": content for name, content in files.items()})


def test_a_row_for_each_person_with_their_own_columns(study, run, model):
    rows = [
        ["Our study"],
        ["Participant", "Age", "Walk 1", "Walk 2", "Remark"],
        ["001", 7, "P1/a.mp4", "p1\\B.GIF", "=1+1"],
        ["002", 14, "walks/P2/a.png", "bad.png", "née Ö"],
        ["003", None, "walks/P3/walk", None, None],
        ["004", 50, "gone.mp4", None, "late"],
    ]
    write(study, {"study.xlsx": workbook({"Notes": [["Call Ann"], ["on Monday"]], "People": rows})})
    rows[2][4] = "'=1+1"
    said = cli("predict", run, study / "study.xlsx", status=1).stdout
    table = pd.read_csv(io.StringIO(said), dtype=str, keep_default_na=False)
    assert list(table)[:8] == [*rows[1], "source", "ldlage_age", "std"]
    assert table["Participant"].tolist() == ["001", "002", "003", "004"] and table["Remark"][1] == "née Ö"
    walks = study / "walks"
    expected = [model.predict_together(walks / name).age for name in ("P1", "P2/a.png", "P3")]
    assert table["ldlage_age"][:3].astype(float).tolist() == pytest.approx(expected, abs=0.011)
    assert "left out walks/P2/bad.png: not an image" in table["note"][1] and "no gone.mp4" in table["error"][3]


def test_rows_of_one_visit_are_joined_on_request_and_text_stays_text(study, model, tmp_path):
    text = "id;visit date;file;tag\nA;2024;P1/b.gif;=x\nB;2024;P2/a.png;y\nA;2024;P2/a.png;z\nA;2025;P1/b.gif;w\n"
    given = [write(tmp_path, {"long.csv": text}) / "long.csv", study / "walks"]
    each = ldlage.predict(model, given, out=tmp_path / "each.parquet")
    assert pd.read_parquet(tmp_path / "each.parquet")["tag"].tolist() == ["=x", "y", "z", "w"]
    joined = ldlage.predict(model, given, together=True, out=tmp_path / "joined.csv")
    assert pd.read_csv(tmp_path / "joined.csv")["tag"].tolist() == ["'=x; z", "y", "w"]
    assert joined[0].age == pytest.approx((each[0].age + each[2].age) / 2, abs=0.01)


def test_ids_alone_find_their_files(study, model, tmp_path):
    sheet = write(tmp_path, {"ids.csv": "subject,height\np03,170\np02,160\np09,150\n"}) / "ids.csv"
    answers = ldlage.predict(model, [sheet, study / "walks"])
    assert [(each.columns["height"], each.source) for each in answers] == [
        ("170", "P3/walk"), ("160", "P2/a.png"), ("150", ""),
    ]  # fmt: skip
    assert answers[2].error == "no file is named for this row"


def test_videos_are_prepared_on_ray_as_gei_makes_them(study, ray_session, tmp_path):
    clip = (study / "walks/P1/a.mp4").read_bytes()
    files = {
        "1/walk.MOV": clip,
        "2/walk.mp4": clip[:999],
        "1/face.jpg": a_photo(),
        "ages.csv": "subject,age\n1,7\n2,9\n",
    }
    ldlage.prepare(write(tmp_path / "source", files), tmp_path / "data", skip_bad=True, address="auto")
    data = Dataset.open(tmp_path / "data")
    assert rows_of(tmp_path / "data")["age"].to_dict() == {"1/walk.MOV": 7}
    assert np.array_equal(data.stack(data.index())[0, ..., 0], ldlage.gei(clip).image)
    assert "damaged" in (tmp_path / "data/skipped.csv").read_text()


def test_a_phones_live_photos_stay_photos(tmp_path):
    files = {f"{n}.jpg": a_photo(n) for n in range(3)} | {f"{n}.mov": "x" for n in range(3)}
    write(tmp_path / "source", files | {"ages.csv": "subject,age\n0,7\n1,9\n2,30\n"})
    assert ldlage.prepare(tmp_path / "source", tmp_path / "data").preprocessing.kind == "photo"


@pytest.mark.parametrize(
    ("header", "box"),
    [("x,y,w,h", "30,20,50,60"), ("bbox_left,bbox_top,bbox_right,bbox_bottom", "30,20,80,80"),
     ("width,height,xmin,ymin,xmax,ymax", "200,100,30.2,20,80,79.9")],
)  # fmt: skip
def test_a_box_crops_the_same_way_in_prepare_and_predict(tmp_path, header, box):
    scenes, blank = [a_photo(n, (100, 200)) for n in range(2)], "," * box.count(",")
    table = f"subject,file,age,{header}\na,0.png,20,{box}\nb,1.png,30,{blank}\n"
    write(tmp_path / "source", {"0.png": scenes[0], "1.png": scenes[1], "faces.csv": table})
    ldlage.prepare(tmp_path / "source", tmp_path / "data")
    data = Dataset.open(tmp_path / "data")
    stored = dict(data.named_pixels(0))
    for row, part in zip(
        read_study(str(tmp_path / "source/faces.csv"), None, False, {}, False),
        (scenes[0][20:80, 30:80], scenes[1]),
        strict=True,
    ):
        (item,) = row.items
        assert np.array_equal(item.pixels(PHOTO), stored[item.source])
        assert np.array_equal(dataclasses.replace(item, content=part, box=None).pixels(PHOTO), stored[item.source])


@pytest.mark.parametrize(
    ("box", "cause"),
    [
        ("500,500,50,50", "outside the image"),
        ("5,5,0,9", "four numbers"),
        ("5,5,,9", "four numbers"),
        (".5,.5,.2,.2", "fractions"),
    ],
)
def test_a_box_that_makes_no_sense_is_refused(tmp_path, box, cause):
    write(tmp_path / "source", {"0.png": a_photo(), "faces.csv": f"subject,file,age,x,y,w,h\na,0.png,20,{box}\n"})
    with pytest.raises(UserError, match=cause):
        ldlage.prepare(tmp_path / "source", tmp_path / "data")
