"""The public data sets, as they are distributed. Each is a few facts for the general reader in `catalog`."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from ldlage.images.pixels import Kind


@dataclass(frozen=True)
class Layout:
    name: str
    # Ends of image paths, less the suffix; the first that matches any is used. A group named subject, age, gender,
    # race or view gives that label. With a group named frame, the folder is one walk.
    patterns: Sequence[str] = ()
    kind: Kind | None = None
    labels: Literal["table", "names"] = "table"
    tables: Sequence[str] = ()  # by lower-case file name; finding one identifies the layout
    columns_if_bare: Sequence[str] = ()  # for a table without a header
    side_lists: Mapping[str, str] = field(default_factory=dict)  # file name: train, test, or both in two columns
    codes: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    every_subject_has_images: bool = True

    def matches(self, images: Sequence[str]) -> dict[str, dict[str, str]]:
        for pattern in self.patterns:
            search = re.compile(rf"(?:^|/){pattern}\.\w+$", re.IGNORECASE).search
            if found := {name: match.groupdict("") for name in images if (match := search(name))}:
                return found
        return {}


GENERAL = Layout("an image folder with a label table")

LAYOUTS = (
    Layout(
        "OULP-Age",
        [r"GEI/(?P<subject>\d+)", r"(?P<subject>\d+)/(?P<frame>\d+)", r"(?P<subject>\d+)"],
        "gei",
        tables=["age_gender_info.csv", "age_gender_all.txt"],
        columns_if_bare=["ID", "Age", "Gender"],
        side_lists={"gei_idlist_train.txt": "train", "gei_idlist_test.txt": "test"},
    ),
    Layout(
        "OU-MVLP",
        [r"(?P<view>\d{3})-\d\d/(?P<subject>\d+)", r"Silhouette_(?P<view>\d{3})-\d\d/(?P<subject>\d+)/(?P<frame>\d+)"],
        "gei",
        tables=["subject_info_oumvlp.csv"],
        side_lists={"id_list.csv": "both"},
        every_subject_has_images=False,
    ),
    Layout(
        "Health&Gait",
        [r"silhouettes?/(?P<subject>[^/]+)/[^/]+/[^/]+/(?P<frame>\d+)", r"(?P<subject>PA\d+)/\w+/\w+/(?P<frame>\d+)"],
        "gei",
        tables=["participants_measures.csv"],
        every_subject_has_images=False,
    ),
    Layout(
        "a silhouette tree (subject/condition/view)",
        [r"(?P<subject>[^/]+)/[^/]+/(?P<view>[0-3]\d\d)/(?P<frame>[^/]+)"],
        "gei",
        every_subject_has_images=False,
    ),
    Layout("MORPH-II", [r"(?P<subject>\d+)_\d+(?P<gender>[MF])(?P<age>\d+)"], "photo", labels="names"),
    Layout(
        "UTKFace",  # where a name lacks a field, nothing says which: both attributes stay unknown
        [r"(?P<age>\d{1,3})_(?:(?P<gender>[01])_(?P<race>[0-4])_|\d?_+|\d_\d_)\d{12,18} ?(?:\.?jpg)?(?:\.chip)?"],
        "photo",
        labels="names",
        codes={
            "gender": {"0": "M", "1": "F"},
            "race": {"0": "white", "1": "black", "2": "asian", "3": "indian", "4": "other"},
        },
    ),
    Layout("FG-NET", [r"(?P<subject>\d{3})A(?P<age>\d\d)[a-z]?"], "photo", labels="names"),
)


def recognise(files: Sequence[str], images: Sequence[str]) -> Layout:
    """By a file that only one data set has, or else by the names of most images."""
    names = {name.rpartition("/")[2].lower() for name in files}
    for layout in LAYOUTS:
        if names & {*layout.tables, *(name for name, side in layout.side_lists.items() if side == "test")}:
            return layout
    sample = images[:: max(1, len(images) // 500)]
    by_names = (each for each in LAYOUTS if not each.tables and 2 * len(each.matches(sample)) > len(sample))
    return next(by_names, GENERAL)
