"""Labels in paths: a user's pattern, the layouts that are patterns, and the pattern that a refusal suggests."""

import re

import pytest
from support import catalog_of, catalog_of_names, frames, write

from ldlage import UserError


@pytest.mark.parametrize(
    ("layout", "labels"),
    [
        ("AFAD", {"AFAD-Full/15/111/638660-0.jpg": ["638660", 15, "M"], "AFAD-Full/40/112/7-12.jpg": ["7", 40, "F"]}),
        ("AgeDB", {"0_AnnLee _35_f.jpg": ["AnnLee", 35, "F"], "1_AnnLee_40_f.jpg": ["AnnLee", 40, "F"]}),
        (
            "CACD",
            {
                "14_Ann_Lee_0001.jpg": ["Ann_Lee", 14],
                "53_Bo_van_der_Berg_0012.jpg": ["Bo_van_der_Berg", 53],
                "60_Cy_0002.jpg": ["Cy", 60],
            },
        ),
    ],
)
def test_more_public_layouts(tmp_path, layout, labels):
    catalog = catalog_of_names(tmp_path, labels)
    assert (catalog.layout.name, catalog.problems) == (layout, [])
    assert catalog.rows[["subject", "age", *catalog.attributes]].to_numpy().tolist() == list(labels.values())


def test_names_that_only_resemble_a_public_layout(tmp_path):
    with pytest.raises(UserError, match="no ages"):
        catalog_of_names(tmp_path, ["15_front_0001.jpg", "16_front_0001.jpg"])
    names = ["15_Left_Side_0001.jpg", "16_Left_Side_0001.jpg"]
    assert catalog_of_names(tmp_path, names, {"t.csv": "id,age\n15,40\n16,8\n"}).rows["age"].tolist() == [40, 8]


def test_a_pattern_reads_the_end_of_each_path(tmp_path):
    names = ["all/30.5/x/anna-1.png", "all/31/y/anna-2.PNG", "all/8/x/bo-1.png", "all/logo.png"]
    catalog = catalog_of_names(tmp_path, names, pattern="{age}/*/{subject}-*.png")
    assert catalog.rows[["subject", "age"]].to_numpy().tolist() == [["anna", 30.5], ["anna", 31], ["bo", 8]]
    assert [problem.where for problem in catalog.problems] == ["all/logo.png"]


def test_a_pattern_labels_walks(tmp_path):
    write(tmp_path, frames("anna_25_f/walk1") | frames("bo_9_m/walk1", 1))
    rows = catalog_of(tmp_path, pattern="{subject}_{age}_{gender}/*/*").rows
    assert rows[["source", "age", "gender"]].to_numpy().tolist() == [
        ["anna_25_f/walk1", 25, "F"],
        ["bo_9_m/walk1", 9, "M"],
    ]


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        ("{years}_*", "may hold each of"),
        ("{age}_{age}", "may hold each of"),
        ("{age", "Cannot read"),
        ("{age}/*", "fits the end of no path"),
        ("{age}_*", "--image-is-subject"),
        ("{age}_{subject}_*", "could be ann or ann_lee"),
        ("*a" * 20, "past the limit"),
    ],
)
def test_an_unclear_pattern_is_refused(tmp_path, pattern, cause):
    with pytest.raises(UserError, match=cause):
        catalog_of_names(tmp_path, ["30_ann_lee_1.png"], pattern=pattern)


@pytest.mark.parametrize("form", ["faces/{age}/{who}_{k}.jpg", "{who}/age{age}-{k}.png", "x/{k}_{who}_{age}y.png"])
def test_the_suggested_pattern_reads_the_truth(tmp_path, form):
    people = {"ann": 30, "bo": 8, "cy": 61, "di": 30}
    truth = {form.format(who=who, age=age, k=k): [who, age] for who, age in people.items() for k in (1, 2)}
    with pytest.raises(UserError, match="no ages") as refusal:
        catalog_of_names(tmp_path, truth)
    rows = catalog_of_names(tmp_path, truth, pattern=re.search("--pattern '(.*)'", str(refusal.value))[1]).rows
    assert {source: labels for source, *labels in rows[["source", "subject", "age"]].to_numpy()} == truth
