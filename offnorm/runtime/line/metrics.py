"""The server's figures, for Prometheus."""

from collections.abc import Iterator

import prometheus_client as prometheus
from prometheus_client import core

from ..model.prediction import Prediction
from .station import Station

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
RESULTS = ("normal", "anomalous", "error")


class Metrics:
    """In a registry of their own, so that a process may hold several servers."""

    def __init__(self, station: Station) -> None:
        self._station = station
        self._registry = own = prometheus.CollectorRegistry()
        self.requests = prometheus.Counter(
            "offnorm_requests", "Requests to score, by status.", ["status"], registry=own
        )
        self.seconds = prometheus.Histogram("offnorm_request_seconds", "From acceptance to the reply.", registry=own)
        self.in_hand = prometheus.Gauge("offnorm_requests_in_hand", "Being read, waiting or scored.", registry=own)
        self._images = prometheus.Counter("offnorm_images", "Images, by result.", ["result"], registry=own)
        for result in RESULTS:
            self._images.labels(result)
        prometheus.ProcessCollector(registry=own)
        own.register(self)  # type: ignore[arg-type]

    def count(self, found: Prediction) -> None:
        self._images.labels("error" if found.error else "anomalous" if found.is_anomaly else "normal").inc()

    def collect(self) -> Iterator[core.Metric]:
        """The figures that the station holds."""
        models = self._station.models
        yield core.InfoMetricFamily("offnorm_model", "The model that scores.", {"id": models.model.card.id})
        yield core.GaugeMetricFamily("offnorm_drift", "1 while a drift warning holds.", bool(self._station.drift))
        yield core.CounterMetricFamily("offnorm_models_taken_up", "New models since the start.", models.reloads)
        yield core.CounterMetricFamily("offnorm_models_refused", "New models that did not work.", models.refusals)

    def text(self) -> bytes:
        return prometheus.generate_latest(self._registry)
