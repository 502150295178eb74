"""Wait for this workflow run's other jobs, but not for one that no runner takes. Prints Markdown."""

import argparse
import json
import os
import time
import urllib.request
from contextlib import suppress

_JOBS_OF_CELLS = "cells on "


def list_jobs() -> dict[str, tuple[str, str | None]]:
    """The status and the conclusion of each job that runs cells."""
    url = "{GITHUB_API_URL}/repos/{GITHUB_REPOSITORY}/actions/runs/{GITHUB_RUN_ID}/jobs?per_page=100"
    headers = {"Authorization": f"Bearer {os.environ['GITHUB_TOKEN']}", "Accept": "application/json"}
    with urllib.request.urlopen(
        urllib.request.Request(url.format(**os.environ), None, headers), timeout=30
    ) as answer:
        jobs = json.load(answer)["jobs"]
    return {
        job["name"]: (job["status"], job["conclusion"])
        for job in jobs
        if job["name"].startswith(_JOBS_OF_CELLS)
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--queued", type=float, default=15, help="minutes to wait for a job to start")
    parser.add_argument("--running", type=float, default=255, help="minutes to wait in all")
    parser.add_argument("--every", type=float, default=1, help="minutes between looks")
    options = parser.parse_args()
    began, jobs = time.monotonic(), None
    while True:
        with suppress(OSError, ValueError):  # The API fails now and then. What it last said stands.
            jobs = list_jobs()
        statuses = {status for status, _ in jobs.values()} if jobs is not None else {"unknown"}
        patience = options.running if "in_progress" in statuses else options.queued
        if statuses <= {"completed"} or time.monotonic() - began >= 60 * patience:
            break
        time.sleep(60 * options.every)
    if jobs is None:
        print("**GitHub did not say which jobs have ended.** Some results may be missing.\n")
    for name, (status, conclusion) in (jobs or {}).items():
        if status != "completed":
            why = "was still running" if status == "in_progress" else "found no runner"
            print(f"**The job `{name}` {why}.** Its results are missing.\n")
        elif conclusion not in ("success", "skipped"):
            print(f"**The job `{name}` ended in {conclusion}.** Some of its results may be missing.\n")


if __name__ == "__main__":
    main()
