"""The server's figures, for Prometheus."""

import sys
from collections.abc import Iterator

import prometheus_client as prometheus
from prometheus_client import core
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ..model.prediction import Prediction
from .inspector import Inspector

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
RESULTS = ("normal", "anomalous", "error")


class Metrics:
    """In a registry of their own, so that a process may hold several servers."""

    def __init__(self, inspector: Inspector) -> None:
        self._inspector = inspector
        self._registry = own = prometheus.CollectorRegistry()
        self.requests = prometheus.Counter(
            "offnorm_requests", "Requests to score, and any without the token, by status.", ["status"], registry=own
        )
        self.seconds = prometheus.Histogram("offnorm_request_seconds", "From acceptance to the reply.", registry=own)
        self.arriving = prometheus.Gauge("offnorm_requests_arriving", "Whose body is on its way.", registry=own)
        self.in_hand = prometheus.Gauge("offnorm_requests_in_hand", "Waiting or being scored.", registry=own)
        self._images = prometheus.Counter("offnorm_images", "Images, by result.", ["result"], registry=own)
        for result in RESULTS:
            self._images.labels(result)
        prometheus.ProcessCollector(registry=own)
        own.register(self)  # type: ignore[arg-type]

    def count(self, found: Prediction) -> None:
        self._images.labels("error" if found.error else "anomalous" if found.is_anomaly else "normal").inc()

    def collect(self) -> Iterator[core.Metric]:
        """The figures that the inspector holds."""
        models = self._inspector.models
        yield core.InfoMetricFamily("offnorm_model", "The model that scores.", {"id": models.model.card.id})
        yield core.GaugeMetricFamily("offnorm_drift", "1 while a drift warning holds.", bool(self._inspector.drift))
        yield core.CounterMetricFamily("offnorm_models_taken_up", "New models since the start.", models.reloads)
        yield core.CounterMetricFamily("offnorm_models_refused", "New models that did not work.", models.refusals)
        if sys.platform != "linux":
            yield from _process_figures()

    def text(self) -> bytes:
        return prometheus.generate_latest(self._registry)


def _process_figures() -> Iterator[core.Metric]:
    """Under the names of Prometheus's own collector, which reads only Linux's /proc."""
    import psutil

    process = psutil.Process()
    memory, times = process.memory_info(), process.cpu_times()
    yield core.GaugeMetricFamily("process_resident_memory_bytes", "Resident memory size in bytes.", memory.rss)
    yield core.GaugeMetricFamily("process_virtual_memory_bytes", "Virtual memory size in bytes.", memory.vms)
    yield core.GaugeMetricFamily(
        "process_start_time_seconds", "The start, in seconds since 1970.", process.create_time()
    )
    yield core.CounterMetricFamily("process_cpu_seconds", "User and system time in seconds.", times.user + times.system)


class Counting:
    """Counts requests by their status, wherever in the app they are refused."""

    def __init__(self, app: ASGIApp, figures: Metrics) -> None:
        self._app, self._figures = app, figures

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        def count(status: int) -> None:
            if scope.get("method") == "POST" or status == 401:
                self._figures.requests.labels(status).inc()

        async def count_and_send(message: Message) -> None:
            if message["type"] == "http.response.start":
                count(message["status"])
            await send(message)

        try:
            await self._app(scope, receive, count_and_send)
        except Exception:  # its reply is sent from further out
            count(500)
            raise
