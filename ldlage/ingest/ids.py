"""Spellings of one subject's ID. They are settled here, as labels are read: `subject_key` is part of stored files."""

import re

import pandas as pd

from ldlage.data.subjects import subject_key

SIMPLE = re.compile(r"([A-Za-z]*)0*([0-9]+)")  # most IDs, for which the rules below come to this
WORD_BREAK = re.compile(r"[\s_.,'\u2019\u200b\ufeff\x00\u2010-\u2015-]+")
PADDING = re.compile(r"^(\D*)0+(?=\d+$)")  # only of a word that ends in its one number: a hash keeps its zeros
NEEDLESS_BREAK = re.compile(r"(?<!\d) | (?!\d)")  # 1-11 and 11-1 are two subjects


def id_key(name: str) -> str:
    """Returns what spellings such as P1, p001 and P-01, or Ann Lee and ann_lee, have in common."""
    if simple := SIMPLE.fullmatch(name):
        return simple[1].lower() + simple[2]
    words = (PADDING.sub(r"\1", word) if "0" in word else word for word in WORD_BREAK.split(subject_key(name)))
    return NEEDLESS_BREAK.sub("", " ".join(words))


def id_keys(names: pd.Series) -> pd.Series:
    names = names.fillna("").astype(str)
    if names.str.fullmatch(r"[0-9]+").all():  # in one pass, for the largest data sets
        return names.str.lstrip("0").replace("", "0")
    codes, distinct = pd.factorize(names)
    return pd.Series([id_key(name) for name in distinct.tolist()], dtype=str).take(codes).set_axis(names.index)


def one_spelling(names: pd.Series) -> pd.Series:
    """Gives each subject the spelling that sorts first, so that the order of the rows plays no part."""
    in_order = names.reset_index(drop=True).sort_values()
    return in_order.groupby(id_keys(in_order), sort=False).transform("first").sort_index().set_axis(names.index)


def doubtful_ids(ids: pd.Series) -> pd.Series:
    """Returns the reason for each row of a table whose ID may not name one subject."""
    spellings = ids.drop_duplicates()
    keys = id_keys(spellings)
    clashes = {
        spelling: f"the IDs {' and '.join(same)} differ only in zeros, case or punctuation: one subject, or two?"
        for key, same in spellings[keys.duplicated(keep=False)].groupby(keys)
        if key and same.str.normalize("NFKC").str.split().str.join(" ").nunique() > 1
        for spelling in same
    }
    return pd.concat(
        [
            "a spreadsheet has rounded the ID " + ids[ids.str.fullmatch(r"\d[.,]\d+[Ee]\+\d+")],
            "'" + ids[ids.str.fullmatch(r"(?i)(total|sum|mean|average):?")] + "' is no subject",
            ids[ids.isin(list(clashes))].map(clashes),
        ]
    )
