"""What expressions see of a request that was sent many times."""

import statistics
from collections.abc import Mapping, Sequence

from harness.expressions import UNKNOWN

_PERCENTILES = (50, 90, 95, 99)


def load_fields(responses: Sequence[Mapping[str, object]]) -> dict[str, object]:
    """Times are those of the requests that succeeded: a quick refusal must not look like speed."""
    failures = [response["failed"] for response in responses]
    known = UNKNOWN not in failures
    fields: dict[str, object] = {
        "responses": responses,
        "failed": failures.count(True) if known else UNKNOWN,
        "failed_share": failures.count(True) / len(failures) if known else UNKNOWN,
    }
    good = [response for response in responses if response["failed"] is False and not response["left"]]
    for name, key in (("latency", "seconds"), ("first_token", "first_token_seconds")):
        if times := [time for response in good if isinstance(time := response.get(key), int | float)]:
            fields[name] = _summary(times) if known else UNKNOWN
    return fields


def _summary(times: list[float]) -> dict[str, float]:
    cuts = statistics.quantiles(times * 2 if len(times) == 1 else times, n=100, method="inclusive")
    percentiles = {f"p{rank}": cuts[rank - 1] for rank in _PERCENTILES}
    return {"min": min(times), "mean": statistics.fmean(times), **percentiles, "max": max(times)}
