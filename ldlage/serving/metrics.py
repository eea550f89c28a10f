"""Prometheus metrics. A scrape reaches one replica, which answers for them all, each under its own label."""

from collections.abc import Iterable, Sequence

from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, generate_latest
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.registry import Collector

from ldlage.inference.estimates import Prediction


class Metrics:
    def __init__(self, model: str, replica: str) -> None:
        self._registry, self._labels, labels = CollectorRegistry(), (model, replica), ["model", "replica"]
        self._requests = Counter("ldlage_requests", "To /v1/predict", [*labels, "status"], registry=self._registry)
        self._inputs = Counter("ldlage_inputs", "Images and walks", [*labels, "outcome"], registry=self._registry)
        seconds = Histogram("ldlage_request_seconds", "Within the replica", labels, registry=self._registry)
        self._seconds = seconds.labels(*self._labels)

    def count_request(self, status: int, seconds: float) -> None:
        self._requests.labels(*self._labels, str(status)).inc()
        self._seconds.observe(seconds)

    def count_answers(self, answers: Sequence[Prediction]) -> None:
        errors, unfamiliar = sum(bool(a.error) for a in answers), sum(bool(a.unfamiliar) for a in answers)
        for outcome, count in (
            ("error", errors),
            ("unfamiliar", unfamiliar),
            ("ok", len(answers) - errors - unfamiliar),
        ):
            if count:
                self._inputs.labels(*self._labels, outcome).inc(count)

    def text(self) -> bytes:
        return generate_latest(self._registry)


class Merged(Collector):
    """Joins several replicas' metrics, since the format wants each metric's samples in one group."""

    def __init__(self, texts: Iterable[bytes]) -> None:
        self._families: dict[str, Metric] = {}
        for text in texts:
            for family in text_string_to_metric_families(text.decode()):
                if self._families.setdefault(family.name, family) is not family:
                    self._families[family.name].samples += family.samples

    def collect(self) -> Iterable[Metric]:
        return self._families.values()

    def text(self) -> bytes:
        return generate_latest(self)
