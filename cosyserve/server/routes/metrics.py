"""The engines' own counts in Prometheus's format, each with its replica's number."""

import itertools
from collections.abc import Iterator

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from cosyserve.engine.interface import BaseEngine

HISTOGRAMS = (
    ("first_audio", "first_audio_seconds", "From a live request's reaching the scheduler to its first audio."),
    ("lm_batch", "lm_batch_size", "Sequences in an LM step."),
    ("wave_batch", "wave_batch_size", "Chunks in a token-to-wave step."),
)
COUNTERS = (
    ("audio_seconds", "Audio made."),
    ("underruns", "Chunks that came after a player with no buffer would have run dry."),
    ("refused", "Requests that found the queue full."),
    ("lm_preemptions", "Segments that lost their LM cache to another."),
    ("flow_preemptions", "Segments that lost their flow pages to another."),
    ("tokens", "Tokens sampled."),
    ("ras_rejections", "Draws that were replaced for repeating a recent token."),
    ("invalid_logits", "Requests that failed on their logits."),
    ("invalid_audio", "Requests that failed on their mel or samples."),
    ("skips", "Stretches of text that the LM skipped, in requests with word times."),
    ("repeats", "Stretches that it repeated, likewise."),
    ("run_ons", "Times that it ran on past its text, likewise."),
    ("remakes", "Segments that were made again for such a fault."),
)
GAUGES = (
    ("up", "1 while it takes requests."),
    ("requests", "Requests under way, the queued ones included."),
    ("queued", "Requests that wait to begin."),
)


class EngineCollector(Collector):
    def __init__(self, engine: BaseEngine) -> None:
        self._engine = engine

    def collect(self) -> Iterator[Metric]:
        replicas = [(str(index), stats) for index, stats in enumerate(self._engine.stats())]
        for field, name, meaning in HISTOGRAMS:
            histogram = HistogramMetricFamily(f"cosyserve_{name}", meaning, labels=["replica"])
            for replica, stats in replicas:
                seen = getattr(stats.counters, field)
                bounds = [*(str(float(bound)) for bound in seen.bounds), "+Inf"]
                histogram.add_metric(
                    [replica], list(zip(bounds, itertools.accumulate(seen.counts), strict=True)), seen.total
                )
            yield histogram
        for kind, table in ((CounterMetricFamily, COUNTERS), (GaugeMetricFamily, GAUGES)):
            for name, meaning in table:
                family = kind(f"cosyserve_{name}", meaning, labels=["replica"])
                for replica, stats in replicas:
                    family.add_metric([replica], getattr(stats.counters if table is COUNTERS else stats, name))
                yield family
        for side, (name, meaning) in enumerate((("used", "Held by requests."), ("size", "All that there are."))):
            gauge = GaugeMetricFamily(f"cosyserve_cache_{name}", meaning, labels=["replica", "cache"])
            for replica, stats in replicas:
                for cache, counts in stats.caches.items():
                    gauge.add_metric([replica, cache], counts[side])
            yield gauge


def routes(engine: BaseEngine) -> APIRouter:
    router, registry = APIRouter(tags=["status"]), CollectorRegistry()
    registry.register(EngineCollector(engine))
    ProcessCollector(registry=registry)

    @router.get("/metrics", response_class=Response)
    async def metrics() -> Response:
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    return router
