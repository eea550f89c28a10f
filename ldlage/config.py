"""The one schema of settings."""

import difflib
import re
from collections.abc import Collection, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, ValidationError, field_validator, model_validator

from ldlage.errors import UserError

Overrides = Mapping[str, Any]
Side = Annotated[int, Field(ge=32, le=1024)]
NETWORK_NAMES = ("compact", "geinet", "densenet", "multi-task", "multi-stage")
LOSS_NAMES = ("ldl", "regression", "cross-entropy", "coral", "corn", "mean-variance")
OWN_NAME = r"[^:/]+:\w+"  # a function in the file of --code, such as mine:tiny
LDL_KEYS = ("loss.sigma", "loss.sigma_growth", "loss.kl_weight", "loss.mae_weight")  # no other loss has a use for them
PRETRAINED_RATES = {  # the peak rate and the layer-wise decay, by the first pattern that a timm name matches
    "resnet|resnext|densenet|efficientnet|mobilenet|regnet": (2e-3, 0.9),
    "convnext": (1e-3, 0.85),
    "": (2e-4, 0.8),  # transformers lose what they know at a higher rate
}


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class DataConfig(Section):
    kind: Literal["gei", "photo"] | None = Field(None, description="The kind of image; found from the source")
    size: tuple[Side, Side] | None = Field(None, description="[height, width]; GEIs [128, 88], photos [128, 128]")
    color: bool | None = Field(None, description="Keep colour; photos do, GEIs do not")
    max_age: int = Field(100, ge=1, le=150, description="An older label is a bad row")
    test_share: float = Field(0.25, ge=0, le=1, description="Share of subjects to test on, without an official list")
    seed: int = Field(0, ge=0, description="Chooses the test subjects")
    view: int | Literal["all"] = Field(90, description="Camera angle to take from a multi-view set, or `all`")
    date_format: str | None = Field(None, description="How the table spells dates, such as `%d/%m/%Y`")


class ModelConfig(Section):
    name: str = Field("compact", description="The network, such as `geinet`, `densenet` or `timm/resnet18`")
    pretrained: bool = Field(True, description="A timm network starts from its published weights")
    members: int = Field(1, ge=1, le=32, description="Networks in an ensemble, each with its own seed")
    mirror: bool = Field(False, description="For photos: also predict on the mirror image, and average")
    bins: int = Field(101, ge=2, le=151, description="K: one bin for each age from 0 to K - 1")

    @field_validator("name")
    @classmethod
    def is_a_network(cls, name: str) -> str:
        if name not in NETWORK_NAMES and not re.fullmatch(rf"timm/[\w.-]+|{OWN_NAME}", name):
            raise ValueError(f"the networks are {', '.join(NETWORK_NAMES)}, timm/NAME, or your own as mine:tiny")
        return name


class LossConfig(Section):
    name: str = Field("ldl", description="The loss, such as `regression` or `corn`; the other keys are for `ldl`")
    sigma: float = Field(2.0, ge=0.01, description="Spread of the label distribution, in years (Eq. 4)")
    sigma_growth: float = Field(0, ge=0, le=2, description="g: at age y, sigma is times ((y + 1) / 31) ^ g")
    kl_weight: float = Field(1.0, ge=0, description="Weight of the KL term (Eq. 8)")
    mae_weight: float = Field(0.2, ge=0, description="Weight of the MAE term (Eq. 8)")

    @field_validator("name")
    @classmethod
    def is_a_loss(cls, name: str) -> str:
        if name not in LOSS_NAMES and not re.fullmatch(OWN_NAME, name):
            raise ValueError(f"the losses are {', '.join(LOSS_NAMES)}, or your own as mine:loss")
        return name

    @model_validator(mode="before")
    @classmethod
    def forgets_what_it_ignores(cls, given: Any) -> Any:
        """Another loss, laid over a recipe for `ldl`, keeps none of that recipe's values."""
        if isinstance(given, Mapping) and given.get("name", "ldl") != "ldl":
            return {key: value for key, value in given.items() if f"loss.{key}" not in LDL_KEYS}
        return given

    @model_validator(mode="after")
    def has_a_term(self) -> Self:
        if not self.kl_weight and not self.mae_weight:
            raise ValueError("kl_weight and mae_weight cannot both be 0")
        return self


class TrainConfig(Section):
    epochs: int = Field(50, ge=1, description="Passes over the training images; more, if needed for 100 steps")
    batch_size: int = Field(64, ge=2, description="Images in a step, over all workers")
    optimizer: Literal["muon", "adam"] = Field(
        "muon", description="`muon` is for hidden convolutions; Adam does the rest"
    )
    learning_rate: float = Field(3e-3, gt=0, description="The peak rate")
    layer_decay: float = Field(1.0, gt=0, le=1, description="A timm layer's rate, over that of the layer after it")
    weight_decay: float = Field(0.05, ge=0, description="Decoupled, on weight matrices only")
    schedule: Literal["one-cycle", "constant"] = Field("one-cycle", description="How the rate moves")
    augment: bool = Field(True, description="Vary the images, in the ways that suit their kind")
    seed: int = Field(0, ge=0, lt=2**63, description="Sets the first weights, the order and the augmentation")
    workers: int = Field(1, ge=1, description="Ray Train workers; each takes one GPU, or a share of the CPUs")
    min_workers: int | None = Field(None, ge=1, description="Fewest to go on with when nodes are lost; half")
    device: Literal["auto", "cpu", "gpu"] = Field(
        "auto", description="`auto` takes GPUs if the cluster has or can get any"
    )
    tuned: bool = Field(True, description="The fast step: rewritten for a CPU, or compiled in bf16 for a GPU")
    checkpoint_seconds: float = Field(60, ge=0, description="Time between checkpoints")
    memory_gb: float | None = Field(
        None, gt=0, description="Images that a worker may hold, before it streams; half of its share of a node"
    )
    wait_seconds: float = Field(1200, ge=0, description="How long to wait for the cluster's CPUs or GPUs")


class HoldoutConfig(Section):
    validation: float | None = Field(
        None, ge=0, lt=1, description="Share of training-side subjects; 1/15, from 2 to 1,000 subjects"
    )
    calibration: float | None = Field(
        None, ge=0, lt=1, description="Share of training-side subjects; 1/5, from 9 to 3,000 subjects"
    )
    seed: int = Field(0, ge=0, description="Chooses both")


class SplitConfig(Section):
    scheme: Literal["subjects", "guo-mu"] = Field("subjects", description="`guo-mu` deals images, and leaks")
    strata: list[str] | None = Field(None, description="Attributes to balance on; those of a person that the rows have")
    ratios: dict[str, PositiveInt] | None = Field(
        None, description="Images of each stratum, such as `{F: 1, M: 3}`; the paper's for MORPH-II, else all of each"
    )
    seeds: int = Field(10_000, ge=1, le=10**8, description="How many to try")
    keep: int = Field(5, ge=1, le=100, description="K: the best candidates to keep")
    refine: bool = Field(True, description="Swap subjects until the ages match in every stratum")
    workers: int | None = Field(None, ge=1, description="Trials at once; one for each CPU")


class TuneConfig(Section):
    space: dict[str, Any] | None = Field(
        None, description="For each setting, a list or `{low, high, log}`; that of `sweep-wide`"
    )
    search: Literal["grid", "optuna"] | None = Field(None, description="`grid`, unless the space has a range")
    trials: int | None = Field(None, ge=1, le=10_000, description="Combinations to try; the whole grid, or 32")
    asha: bool = Field(True, description="Under Optuna, stop the worse half at a quarter and at half of the epochs")
    seed: int = Field(0, ge=0, lt=2**31, description="Chooses the combinations")
    parallel: int | None = Field(None, ge=1, description="Trials at once; as many as fit")
    per_gpu: int | None = Field(None, ge=1, le=100, description="Trials on a GPU; 4 of `compact`, else 1")
    streams: int | None = Field(
        None, ge=1, le=16, description="Trials in one process on each GPU, a CUDA stream each; replaces `per_gpu`"
    )


class ServeConfig(Section):
    min_replicas: int = Field(1, ge=1, description="Replicas that always run")
    max_replicas: int | None = Field(None, ge=1, description="Most under load; as many as the cluster can hold")
    device: Literal["auto", "cpu", "gpu"] = Field(
        "auto", description="`auto` takes GPUs if the cluster has or can get any"
    )
    wait_seconds: float = Field(1200, ge=0, description="How long to wait for the cluster's CPUs or GPUs")


class ReportConfig(Section):
    images: bool = Field(False, description="Show subjects' images and IDs; synthetic ones are always shown")
    mlflow: str | None = Field(None, description="An MLflow tracking URI to log runs to; needs the `mlflow` extra")

    @field_validator("mlflow")
    @classmethod
    def holds_no_password(cls, uri: str | None) -> str | None:
        if uri and re.match(r"[^/]*://[^/]*:[^/]*@", uri):  # not a ValueError, whose message would repeat it
            raise UserError(
                "report.mlflow holds a password, which the run and its model would store. Use a tracking server, "
                "with MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD."
            )
        return uri


class Settings(Section):
    data: DataConfig = DataConfig()
    model: ModelConfig = ModelConfig()
    loss: LossConfig = LossConfig()
    train: TrainConfig = TrainConfig()
    holdout: HoldoutConfig = HoldoutConfig()
    tune: TuneConfig = TuneConfig()
    split: SplitConfig = SplitConfig()
    serve: ServeConfig = ServeConfig()
    report: ReportConfig = ReportConfig()

    def flat(self, sections: Collection[str]) -> dict[str, Any]:
        return flatten(self.model_dump(mode="json", include=set(sections)))

    def stated(self) -> dict[str, Any]:
        """Returns the flat settings that were given, and not left to their defaults."""
        return flatten(self.model_dump(mode="json", exclude_unset=True))

    def changed(self, changes: Overrides) -> "Settings":
        return Settings.from_flat(self.stated() | dict(changes))

    def _with_network_defaults(self) -> Self:
        """Gives published weights a gentler recipe. Its values still count as unstated, so they follow `model.name`."""
        if not (self.model.name.startswith("timm/") and self.model.pretrained):
            return self
        values = fine_tuning_defaults(self.model.name) | self.train.model_dump(exclude_unset=True)
        return self.model_copy(update={"train": TrainConfig.model_construct(self.train.model_fields_set, **values)})

    @classmethod
    def from_flat(cls, values: Overrides) -> Self:
        """Validates values whose keys are dotted, such as `train.epochs`."""
        require_known(values)
        nested: dict[str, dict[str, Any]] = {}
        for key, value in values.items():
            section, _, name = key.partition(".")
            nested.setdefault(section, {})[name] = None if value in ("null", "~", "") else value
        try:
            return cls.model_validate(nested)._with_network_defaults()
        except ValidationError as error:
            faults = {".".join(map(str, fault["loc"][:2])): fault for fault in reversed(error.errors())}
            lines = (f"Bad setting {key}={fault['input']}: {fault['msg']}." for key, fault in faults.items())
            raise UserError("\n".join(lines)) from error


def fine_tuning_defaults(network: str) -> dict[str, Any]:
    """Returns the `train` settings for a timm network that has been trained before."""
    rate, decay = next(rates for family, rates in PRETRAINED_RATES.items() if re.search(family, network))
    return {"optimizer": "adam", "learning_rate": rate, "layer_decay": decay, "epochs": 5}


def require_known(keys: Collection[str], where: str = "") -> None:
    known = Settings().flat(Settings.model_fields)
    for key in keys:
        if key not in known:
            close = difflib.get_close_matches(key, known, n=1)
            hint = f"Did you mean {close[0]}?" if close else "docs/settings.md lists them all."
            raise UserError(f"Unknown setting {key}{where}. {hint}")


def flatten(tree: Mapping[str, Any]) -> dict[str, Any]:
    """Turns `{"train": {"epochs": 1}}` into `{"train.epochs": 1}`."""
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        if isinstance(value, Mapping) and "." not in key:
            flat |= {f"{key}.{name}": leaf for name, leaf in value.items()}
        elif value or key not in Settings.model_fields:  # a section may be left empty
            flat[key] = value
    return flat
