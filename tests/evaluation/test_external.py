"""Predictions that were made elsewhere, as people write them."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import seeded, workbook, write

from ldlage import UserError
from ldlage.evaluation.external import prediction_scores, read_predictions

INDEX = pd.DataFrame({"source": ["a/07.png", "a/x.png", "b/x.png", "b/=é.png"], "age": [7.0, 20, 30, 40]})
ROWS = INDEX.iloc[[3, 0, 1]]
CLEAN = "source,age\na/07.png,8.5\na/x.png,-1\nb/=é.png,44\n"


def read(folder, content, name="theirs.csv", index=INDEX):
    return read_predictions(str(write(folder, {name: content}) / name), ROWS, index)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("clean.csv", CLEAN),
        ("absolute.csv", "source,age\n/d/a/07.png,8.5\ns3://d/a/x.png,-1\nzip://b/=é.png::/d/b.zip,44\n"),
        ("windows.csv", "File;Age\r\nC:\\d\\a\\07.PNG;8,5\r\n.\\a\\x.png;-1\r\nb\\=é.png;44\r\n".encode("utf-8-sig")),
        ("bare.csv", "source,age\n7,8.5\n./a/x,-1\n'=e\u0301.png,4.4e+01\n"),
        ("labels.csv", "path,age,Predicted age\na/07.png,7,8.5\na/x.png,20,-1\nb/=é.png,40,44\n"),
        ("pandas.csv", CLEAN.replace("source", "")),
        ("headless.csv", CLEAN.partition("\n")[2]),
        ("others.csv", CLEAN + "b/x.png,\n"),
        ("uncalibrated.csv", CLEAN.replace("age", "age,lower,upper")),
        ("mapping.json", json.dumps({"a/07.png": 8.5, "a/x.png": -1, "b/=é.png": 44})),
        ("book.xlsx", workbook({"About": [["Our run"]], "Ages": [line.split(",") for line in CLEAN.split()]})),
    ],
    ids=lambda value: value if re.fullmatch(r"\w+\.\w+", str(value)) else "",
)
def test_each_spelling_gives_the_same_ages_in_the_order_of_the_rows(name, content, tmp_path):
    pd.testing.assert_frame_equal(read(tmp_path, content, name), pd.DataFrame({"age": [44, 8.5, -1]}, ROWS.index))


def test_missing_doubled_unknown_and_ambiguous_rows_are_named_at_once(tmp_path):
    with pytest.raises(UserError) as refusal:
        read(tmp_path, "source,age\na/07.png,8\n/d/a/07.png,8\nc/x.png,1\nx.png,2\nb/=é.png,old\n")
    assert str(refusal.value).split("\n")[1:-1] == [
        *("Missing images: 1", "  a/x.png", "Doubled images: 1", "  a/07.png, in rows 2, 3"),
        *("Unknown rows: 1", "  row 4: 'c/x.png'"),
        *("Ambiguous rows: 1", "  row 5: 'x.png' may be a/x.png or b/x.png; give more of its path"),
        *("Bad rows: 1", "  row 6: `age` is 'old', which is not an age in years"),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "It is empty"),
        ("source,age\n", "Missing images: 3"),
        ("source,true_age\na/07.png,7\n", "Its columns are: source, true_age"),
        ("source,age,age\n", "two columns for the age"),
        ("source,pred,estimate\n", "two columns for the age"),
        ("source,age,lower\n", "needs both"),
        (CLEAN.replace("8.5", "nan"), "row 2: it has no age"),
        (CLEAN.replace("8.5", "inf"), "row 2: `age` is 'inf'"),
        (CLEAN.replace("8.5", "-999"), "row 2: `age` is '-999'"),
        ("source,age,lower,upper\na/07.png,8,9,7\na/x.png,8,9,\n", "(?s)row 2: `lower` is above.*row 3: it has only"),
        ("source,age,true_age\na/07.png,8,20\n", "row 2: in `true_age` the age is 20, but 7 by the data set"),
    ],
)
def test_what_cannot_be_scored_is_refused(content, message, tmp_path):
    with pytest.raises(UserError, match=message):
        read(tmp_path, content)


def test_without_the_index_any_other_row_is_unknown(tmp_path):
    with pytest.raises(UserError, match=r"Unknown rows: 1\n  row 5: 'b/x\.png'"):
        read(tmp_path, CLEAN + "b/x.png,3\n", index=None)


def test_an_interval_holds_its_bounds_unless_they_are_the_edges_of_bins(tmp_path):
    found = read(tmp_path, "source,age,lower,upper\na/07.png,8,7,9\na/x.png,18,15,20\nb/=é.png,44,,\n")
    scores = prediction_scores(found, ROWS["age"].to_numpy())
    assert scores["coverage"].tolist() == [0, 1, 1] and scores["bias"].tolist() == [4, 1, -2]
    assert scores["width"].tolist() == pytest.approx([np.nan, 2, 5], nan_ok=True)
    edges = pd.DataFrame({"age": 5, "lower": [3.5, 3.5], "upper": 6.5})
    assert prediction_scores(edges, np.array([3.5, 6.5]))["coverage"].tolist() == [1, 0]


@seeded
@given(st.permutations(range(3)), st.sampled_from(["", "./", "/mnt/data/", "D:/a/"]), st.sampled_from("/\\"))
def test_neither_order_nor_the_start_of_a_path_matters(tmp_path_factory, order, start, slash):
    lines = [start + CLEAN.split()[1 + at] for at in order]
    found = read(tmp_path_factory.getbasetemp(), "\n".join(["source,age", *lines]).replace("/", slash))
    assert found["age"].tolist() == [44, 8.5, -1]
