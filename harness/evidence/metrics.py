"""Read a page of Prometheus metrics as numbers."""

from collections import defaultdict

from harness.evidence.model import Response


def metric_fields(response: Response) -> dict[str, object]:
    """Nothing, unless the answer is such a page and is whole: half a page would give wrong sums."""
    is_declared = "version=0.0.4" in response.content_type or "openmetrics" in response.content_type
    if not response.is_whole or not (is_declared or response.text.startswith(("# HELP", "# TYPE"))):
        return {}
    from prometheus_client.parser import text_string_to_metric_families

    # Told that a metric is a counter, the parser would add _total to a name that lacks it.
    untyped = "\n".join(line for line in response.text.split("\n") if not line.lstrip().startswith("#"))
    sums: dict[str, float] = defaultdict(float)
    try:
        samples = [item for family in text_string_to_metric_families(untyped) for item in family.samples]
        for sample in samples:
            sums[sample.name] += sample.value
    except (ValueError, IndexError, OverflowError):
        return {}
    return {
        "metrics": dict(sums),
        "samples": [{"name": item.name, "labels": item.labels, "value": item.value} for item in samples],
    }
