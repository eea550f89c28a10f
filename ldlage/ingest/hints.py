"""What the user has said about the labels, in the options that `prepare`, `split` and `audit` share."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Hints:
    labels: str | None = None  # a URL, as is `test_list`
    test_list: str | None = None
    columns: Mapping[str, str | None] = field(default_factory=dict)  # by role, such as {"subject": "Patient no."}
    pattern: str | None = None
    image_is_subject: bool = False
    trust_names: bool = False  # a column is what its name says, whatever the other columns suggest

    @property
    def named(self) -> dict[str, str]:
        """The columns that the user named, by role."""
        return {role: name for role, name in self.columns.items() if name}
