"""Writes metrics in Prometheus's text format."""

import itertools
from collections.abc import Iterator

from prometheus_client import generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from collector.metrics.catalogue import HISTOGRAM_BOUNDS, METRICS, Labels
from collector.metrics.series import Series

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


def _histogram(name: str, values: dict[Labels, float]) -> Metric:
    label_names, help_text = METRICS[name]
    family = HistogramMetricFamily(name, help_text, labels=label_names)
    bounds = [*map(floatToGoString, HISTOGRAM_BOUNDS[name]), "+Inf"]
    for labels in sorted({labels[:-1] for labels in values}):
        counts = itertools.accumulate(values.get((*labels, str(i)), 0) for i in range(len(bounds)))
        family.add_metric(
            labels, list(zip(bounds, counts, strict=True)), values.get((*labels, "sum"), 0)
        )
    return family


def _plain(name: str, values: dict[Labels, float]) -> Metric:
    label_names, help_text = METRICS[name]
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(name, help_text, labels=label_names)
    for labels, value in sorted(values.items()):
        family.add_metric(labels, value)
    return family


class _Computed(Collector):
    """Hands series that are already computed to prometheus_client."""

    def __init__(self, series: Series) -> None:
        self._series = series

    def collect(self) -> Iterator[Metric]:
        for name in METRICS:
            if values := self._series.get(name):
                yield (_histogram if name in HISTOGRAM_BOUNDS else _plain)(name, values)


def render(series: Series) -> bytes:
    return generate_latest(_Computed(series))
