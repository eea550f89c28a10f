"""The public data sets, as they are distributed. Each is a few patterns and facts for the general reader."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from ldlage.errors import UserError
from ldlage.images.pixels import Kind
from ldlage.ingest import patterns
from ldlage.ingest.patterns import Fields

SAMPLE = 500  # names, by which a layout is recognised


@dataclass(frozen=True)
class Layout:
    name: str
    # The forms in which the set comes; the first that any path has is read. Each is a pattern, and perhaps others
    # for its odd names. With a field named frame, a folder is one walk.
    forms: Sequence[Sequence[str]] = ()
    kind: Kind | None = None
    sign: str | None = None  # a narrower pattern that most names must fit, where other sets have names like these
    tables: Sequence[str] = ()  # by lower-case file name; finding one identifies the layout
    side_lists: Mapping[str, str | None] = field(default_factory=dict)  # each file's side, unless it holds both
    codes: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    every_subject_has_images: bool = True
    image_is_subject: bool = False

    def read(self, paths: Sequence[str]) -> tuple[str, dict[str, Fields]]:
        """Returns the pattern that fits, and the fields of each path that it or its variants fit."""
        for usual, *odd in self.forms:
            found = patterns.match(usual, paths)
            for pattern in odd:
                found |= patterns.match(pattern, (path for path in paths if path not in found))
            if found:
                return patterns.spelled(usual), found
        return "", {}


GENERAL = Layout("an image folder with a label table")
UTK_TIME = r"{:\d{12,18} ?(?:\.?jpg)?(?:\.chip)?}"
ANGLE = r"[0-3]\d[05]|018|036|054|072|108|126|144|162"

LAYOUTS = (
    Layout(
        "OULP-Age",
        [[r"GEI/{subject:\d+}"], [r"{subject:\d+}/{frame:\d+}"], [r"{subject:\d+}"]],
        "gei",
        tables=["age_gender_info.csv", "age_gender_all.txt"],
        side_lists={"gei_idlist_train.txt": "train", "gei_idlist_test.txt": "test"},
    ),
    Layout(
        "OU-MVLP",
        [[r"{view:\d{3}}-#/{subject:\d+}"], [r"Silhouette_{view:\d{3}}-#/{subject:\d+}/{frame:\d+}"]],
        "gei",
        tables=["subject_info_oumvlp.csv"],
        side_lists={"id_list.csv": None},
        every_subject_has_images=False,
    ),
    Layout(
        "Health&Gait",
        [[r"{:silhouettes?}/{subject}/*/*/{frame:\d+}"], [r"{subject:PA\d+}/*/*/{frame:\d+}"]],
        "gei",
        tables=["participants_measures.csv"],
        every_subject_has_images=False,
    ),
    Layout(
        "a silhouette tree (subject/condition/view)",
        [["{subject}/*/{view:" + ANGLE + "}/{frame:[^/]+}"]],
        "gei",
        every_subject_has_images=False,
    ),
    Layout("MORPH-II", [[r"{subject:\d+}_#{gender:[MF]}{age:\d+}"]], "photo"),
    Layout(
        "UTKFace",  # where a name lacks a field, nothing says which: both attributes stay unknown
        [["{age}_{gender:[01]}_{race:[0-4]}_" + UTK_TIME, r"{age}_{:\d?_+|\d_\d_}" + UTK_TIME]],
        "photo",
        codes={
            "gender": {"0": "M", "1": "F"},
            "race": {"0": "white", "1": "black", "2": "asian", "3": "indian", "4": "other"},
        },
        image_is_subject=True,
    ),
    Layout("FG-NET", [[r"{subject:\d{3}}A{age:\d\d}{:[a-z]?}"]], "photo"),
    Layout("AFAD", [[r"{age}/{gender:11[12]}/{subject:\d+}-#"]], "photo", codes={"gender": {"111": "M", "112": "F"}}),
    Layout("AgeDB", [["#_{subject}_{age}_{gender:[mf]}"]], "photo", sign="#_{:(?-i:[A-Z][a-z]+ ?[A-Z])}*_#_*"),
    Layout(
        "CACD",
        [[r"{age}_{subject}_{:\d{4}}"]],
        "photo",
        sign=r"{:1[4-9]|[2-6]\d}_{:(?-i:[A-Z][^\d/]+_[A-Z][^\d/]+)}_#",
    ),
)


def recognise(paths: Sequence[str], files: Sequence[str] = (), pattern: str | None = None) -> Layout:
    """Finds the layout by a file that only one data set has, or else by most of the images' paths.

    A user's `pattern` takes the place of the layout's own.
    """
    names = {name.rpartition("/")[2].lower() for name in files}
    sample = paths[:: max(1, len(paths) // SAMPLE)]

    def has_its_files(layout: Layout) -> bool:
        return bool(names & {*layout.tables, *(name for name, side in layout.side_lists.items() if side == "test")})

    def has_its_names(layout: Layout) -> bool:
        fitting = list(layout.read(sample)[1]) if not layout.tables else []
        return 2 * len(patterns.match(layout.sign, fitting) if layout.sign else fitting) > len(sample)

    by_files = next(filter(has_its_files, LAYOUTS), None)
    if pattern is None:
        return by_files or next(filter(has_its_names, LAYOUTS), GENERAL)
    patterns.check(pattern, paths)
    if not patterns.match(pattern, sample) and not patterns.match(pattern, paths):
        raise UserError(f"--pattern {pattern!r} fits the end of no path, such as {paths[0]}.")
    return replace(by_files or Layout("images with labels in their paths"), forms=[[pattern]])
