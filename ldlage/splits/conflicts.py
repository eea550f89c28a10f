"""Subjects whose rows disagree about something that cannot change, and the rule that settles it."""

from dataclasses import dataclass

import pandas as pd

RULE = "the value in most of the subject's rows; in a tie, the one that sorts first"


@dataclass(frozen=True)
class Conflict:
    subject: str
    column: str
    values: dict[str, int]  # and how many rows have each
    chosen: str


def settle(subjects: pd.Series, values: pd.Series, column: str) -> tuple[pd.Series, list[Conflict]]:
    """Returns each row's value by RULE, and the conflicts. An empty cell says nothing."""
    votes = pd.DataFrame({"subject": subjects, "value": values})[values != ""].value_counts().reset_index()
    votes = votes.sort_values(["subject", "count", "value"], ascending=[True, False, True])
    conflicts = [
        Conflict(
            str(subject), column, dict(zip(some["value"], map(int, some["count"]), strict=True)), some["value"].iloc[0]
        )
        for subject, some in votes[votes["subject"].duplicated(keep=False)].groupby("subject")
    ]
    chosen = votes.drop_duplicates("subject").set_index("subject")["value"]
    return chosen.reindex(subjects, fill_value="").set_axis(subjects.index), conflicts
