"""`ldlage.dataset`: the images that `train` gives one role, for the user's own loop."""

from ldlage.commands.roles import rows_by_role
from ldlage.config import Overrides
from ldlage.data.dataset import Dataset
from ldlage.data.torch_dataset import AgeDataset
from ldlage.errors import UserError
from ldlage.io import storage
from ldlage.io.recipes import Recipes
from ldlage.splits.holdout import ROLES


def dataset(
    url: storage.PathLike, role: str = "train", *, config: Recipes = None, overrides: Overrides | None = None
) -> AgeDataset:
    """Returns a torch Dataset of (image, age) for `train`, `validation`, `calibration` or `test`.

    `config` and the `holdout` settings in `overrides` deal the roles as they do in `train`.
    """
    if role not in ROLES:
        raise UserError(f"The role is one of {', '.join(reversed(ROLES))}, not {role!r}.")
    data = Dataset.open(url)
    if (rows := rows_by_role(data, config, overrides)[role]).empty:
        raise UserError(f"No image of {data.url} has the role {role}, with these holdout settings.")
    return AgeDataset(data, rows)
