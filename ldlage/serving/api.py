"""The HTTP interface of one loaded model."""

import asyncio
import base64
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from importlib import resources
from typing import Annotated, Any

import numpy as np
from fastapi import FastAPI, HTTPException, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST

import ldlage
from ldlage.errors import Cancellation, UserError, cancellation
from ldlage.images import pixels
from ldlage.images.items import Decoded, Item
from ldlage.inference.calibration import DEFAULT_LEVEL
from ldlage.inference.estimates import Outputs
from ldlage.inference.predictor import Model
from ldlage.serving import schema, uploads
from ldlage.serving.access import RequireKey, ThisMachineOnly
from ldlage.serving.admission import Admission
from ldlage.serving.batcher import Batcher
from ldlage.serving.metrics import Merged, Metrics

DECODERS = 4  # threads. Heavy requests take turns on one more, which bounds their memory and holds up no others
PAGE_POLICY = "default-src 'none'; script-src 'self'; style-src 'unsafe-inline'; img-src data:; connect-src 'self'"


class Service:
    """Answers requests to /v1/predict. The event loop only reads bodies and writes answers."""

    def __init__(self, model: Model, metrics: Metrics) -> None:
        self.model, self.metrics = model, metrics
        self._batcher, self._admission = Batcher(model), Admission()
        self._decoders, self._heavy = ThreadPoolExecutor(DECODERS), ThreadPoolExecutor(1)

    async def predict(self, request: Request, query: schema.Query) -> Response:
        began, status, stop = time.perf_counter(), 500, Cancellation()
        try:
            query.options().check(self.model.card)
            async with self._admission.admit(request) as upload:
                response = await self._predict(upload, query, stop)
            status = response.status_code
            return response
        except UserError as error:
            raise HTTPException(status := 422, str(error)) from error
        except HTTPException as refusal:
            status = refusal.status_code
            raise
        except asyncio.CancelledError:
            status, stop.reason = 499, "The caller has hung up."
            raise
        finally:
            self.metrics.count_request(status, time.perf_counter() - began)

    async def _predict(self, upload: uploads.Upload, query: schema.Query, stop: Cancellation) -> Response:
        decoded, heavy = await asyncio.wrap_future(self._decoders.submit(self._decode_if_light, upload, stop))
        if heavy:
            decoded = await asyncio.wrap_future(self._heavy.submit(self._decode, heavy, stop))
        if not upload.is_form and len(decoded) == 1 and isinstance(cause := decoded[0].pixels, str):
            raise HTTPException(422, f"No age for the body: {cause}.")
        outputs = await self._batcher.outputs_for(decoded)
        if len(decoded) == 1 and not query.image:  # quicker than handing it to a thread
            return self._respond(decoded, outputs, query)
        return await asyncio.wrap_future(self._decoders.submit(self._respond, decoded, outputs, query))

    def _decode_if_light(self, upload: uploads.Upload, stop: Cancellation) -> tuple[list[Decoded], list[Item]]:
        items, heavy = upload.items(walks=self.model.card.preprocessing.kind == "gei")
        return ([], items) if heavy else (self._decode(items, stop), [])

    def _decode(self, items: list[Item], stop: Cancellation) -> list[Decoded]:
        cancellation.set(stop)
        return self.model.decode(items)

    def _respond(self, decoded: list[Decoded], outputs: Outputs, query: schema.Query) -> Response:
        model, options = self.model, query.options()
        if options.together:
            answers = [model.answer_together(decoded, options, outputs)]
        else:
            answers = model.answer(decoded, options, outputs)
        self.metrics.count_answers(answers)
        pictures = {id(answer): each.pixels for answer, each in zip(answers, decoded, strict=False)}
        predictions = [
            options.fields(answer) | ({"image": _data_url(pictures[id(answer)])} if query.image else {})
            for answer in options.ordered(answers)
        ]
        caveat = model.card.caveat(options.level, together=len(answers) < len(decoded))
        return JSONResponse({"model": model.card.id, "predictions": predictions, "caveat": caveat})


def create(model: Model, metrics: Metrics, key_digest: str | None, others: Callable[[], Iterable[bytes]]) -> FastAPI:
    """Builds the app of one replica. `others` gives the other replicas' metrics."""
    service, card, page = Service(model, metrics), model.card, resources.files("ldlage.serving") / "page"
    app = FastAPIOffline(
        title="ldlage",
        summary="Age as a distribution, with an interval that holds",
        version=ldlage.__version__,
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None},  # or the page would call swagger.io
    )

    @app.post(
        "/v1/predict",
        response_model=schema.Answers,
        responses=schema.REFUSALS,
        openapi_extra={"requestBody": schema.BODY},
    )
    async def predict(request: Request, query: Annotated[schema.Query, Query()]) -> Response:
        """One prediction for each image or walk, in order. In a batch, a bad one gets an `error` and no age."""
        return await service.predict(request, query)

    @app.get("/v1/model")
    async def describe() -> dict[str, Any]:
        """Says what the model is, what it takes, and the limits of a request."""
        supported = card.calibration is None or card.calibration.supports(DEFAULT_LEVEL)
        return {
            "model": card.id,
            **card.model_dump(include={"architecture", "preprocessing", "age_range", "synthetic", "subjects"}),
            "calibrated": card.calibration is not None,
            "caveat": card.caveat(DEFAULT_LEVEL) if supported else None,
            "limits": uploads.LIMITS,
        }

    @app.get("/healthz")
    async def health() -> dict[str, str]:
        """Only a replica whose model has loaded, and has answered once, gets requests."""
        return {"status": "ok"}

    @app.get("/metrics", response_class=Response)
    def prometheus() -> Response:
        """Gives the metrics of all replicas, for Prometheus."""
        return Response(Merged([metrics.text(), *others()]).text(), media_type=CONTENT_TYPE_LATEST)

    @app.get("/", include_in_schema=False)
    async def index() -> Response:
        return HTMLResponse((page / "index.html").read_bytes(), headers={"Content-Security-Policy": PAGE_POLICY})

    @app.get("/page.js", include_in_schema=False)
    async def script() -> Response:
        return Response((page / "page.js").read_bytes(), media_type="text/javascript")

    @app.exception_handler(RequestValidationError)
    async def bad_option(request: Request, error: RequestValidationError) -> Response:
        faults = (
            f"Bad option {fault['loc'][1]}: {fault['msg'].removeprefix('Value error, ')}." for fault in error.errors()
        )
        return JSONResponse({"detail": " ".join(faults)}, 422)

    if key_digest:
        app.add_middleware(RequireKey, digest=key_digest)
        scheme = {"securitySchemes": {"key": {"type": "http", "scheme": "bearer"}}}
        app.openapi()["components"] |= scheme
        app.openapi()["security"] = [{"key": []}]
    else:
        app.add_middleware(ThisMachineOnly)
    return app


def _data_url(picture: np.ndarray | str) -> str | None:
    return (
        None if isinstance(picture, str) else f"data:image/png;base64,{base64.b64encode(pixels.png(picture)).decode()}"
    )
