"""What /v1/predict takes and gives, as OpenAPI shows it."""

import re
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, field_validator

from ldlage.inference.calibration import DEFAULT_LEVEL
from ldlage.inference.options import PredictOptions

AGE = r" *[0-9]{1,3}(\.[0-9]{1,6})? *"


class Query(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    level: float = Field(DEFAULT_LEVEL, gt=0, lt=1, description="How often the interval must hold")
    between: str | None = Field(None, description="Adds the probability of a range of ages, such as `5,10`")
    rank: bool = Field(False, description="Puts the likeliest in that range first")
    distribution: bool = Field(False, description="Adds the probability of each age")
    together: bool = Field(False, description="All inputs show one person at one age: gives one prediction")
    at_least: int | None = Field(None, description="Adds a check that the age is at least this, such as 18")
    risk: float | None = Field(None, description="The share of younger people who may pass that check; 0.02")
    image: bool = Field(False, description="Adds what the network saw, such as a walk's GEI")

    @field_validator("between")
    @classmethod
    def is_two_ages(cls, between: str | None) -> str | None:
        if between and not re.fullmatch(f"{AGE},{AGE}", between):
            raise ValueError("give two ages from 0 with a comma between them, such as 5,10")
        return between

    def options(self) -> PredictOptions:
        youngest, _, oldest = (self.between or "").partition(",")
        between = (float(youngest), float(oldest)) if self.between else None
        return PredictOptions(
            self.level, between, self.rank, self.distribution, self.together, self.at_least, self.risk, notes=True
        )


class Answer(BaseModel):
    source: str = Field(description="The file's name; `body` or `frames` if it has none")
    age: float | None = Field(description="The mean of the network's distribution, in years")
    std: float | None
    lower: float | None = Field(description="Null for an unfamiliar input, or an uncalibrated model")
    upper: float | None
    probability: float | None = None
    at_least: bool | None = Field(None, description="Whether it passed the age check; no unfamiliar or bad input does")
    error: str | None = Field(description="Why this input has no age")
    note: str | None = Field(
        None, description="What was left out of a walk; with `together`, where the interval falls short"
    )
    distribution: list[float] | None = Field(None, description="For each age from 0")
    unfamiliar: bool | None = Field(description="Unlike the model's data, so that its age means little")
    image: str | None = Field(None, description="A PNG, as a data URL")


class Answers(BaseModel):
    model: str = Field(description="The ID of the model that answered")
    predictions: list[Answer]
    caveat: str | None = Field(description="Where the intervals promise less than `level`")


class Refusal(BaseModel):
    detail: str


_FILE = {"type": "string", "format": "binary"}
_FORM = {
    "files": {"type": "array", "items": _FILE, "description": "Images, videos, animations or .npy stacks"},
    "frames": {"type": "array", "items": _FILE, "description": "The numbered silhouettes of one walk"},
}
BODY: dict[str, Any] = {
    "required": True,
    "content": {
        "multipart/form-data": {"schema": {"type": "object", "properties": _FORM, "additionalProperties": False}},
        "application/octet-stream": {
            "schema": _FILE | {"description": "An image, a video, an animation or an .npy stack"}
        },
    },
}
REFUSALS: dict[int | str, dict[str, Any]] = {
    status: {"model": Refusal, "description": meaning}
    for status, meaning in {
        400: "No input, or a malformed form",
        401: "The API key is missing or wrong",
        403: "Without a key: the request comes from another site",
        408: "The body took too long to arrive",
        413: "Past a limit that /v1/model states",
        422: "A bad option, or a body that is one unusable image",
        429: "Overloaded; see Retry-After",
    }.items()
}
REFUSALS[503] = {"description": "Overloaded or starting; see Retry-After"}  # plain text, if from Serve itself
