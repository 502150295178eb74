"""Set up the sandbox from within, run the steps, and leave no process behind."""

from __future__ import annotations

import json
import os
import signal
import sys

from . import attended, isolation, kills
from .events import Events
from .host import Host
from .logs import Logs
from .processes import Processes
from .redirected import write_observed_scripts
from .steps import run_steps
from .watch import Watch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .crew import Crew


def main(job_file: str) -> None:
    with open(job_file, encoding="utf-8") as stream:
        job = json.load(stream)
    isolation.apply(job["isolation"])
    folder, confinement, crew = os.path.dirname(job["logs"]), None, None
    if job["among_hosts"]:
        from .crew import Crew

        crew = Crew(job["among_hosts"], job["isolation"], folder)
    if view := job["isolation"].get("view"):
        from .confinement import Confinement

        confinement = Confinement(view)
        job.update({key: confinement.for_driver(job[key]) for key in ("events", "logs", "end_mark")})
    os.chdir(job["scratch"])
    logs = Logs(job["logs"], folder)
    processes = Processes(logs)
    kills_before = kills.count_kills() if job["isolation"].get("in_container") else None
    try:
        if job["shell"] is None:
            _run(job, processes, crew)
        if variables := job["shell"] or job["held_shell"]:
            from .shell import run_shell

            run_shell(job["socket"], variables, logs)
    finally:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, signal.SIG_IGN)
        processes.kill_all()
    if confinement:
        confinement.list_compiled()
    if kills_before is not None and kills.count_kills() > kills_before:
        print(kills.NOTICE, file=sys.stderr)
    sys.stderr.flush()
    os._exit(0)  # Threads may still hang in requests.


def _run(job: dict[str, Any], processes: Processes, crew: Crew | None) -> None:
    write_observed_scripts(job["steps"])
    host = Host(processes, job["steps"], job["stacks"])
    watch = Watch(processes, Events(job["events"], processes.logs), [host])
    if crew and not crew.leads:
        crew.follow(host, processes)
        return
    if crew:
        crew.lead(watch)
    if job["debug_mark"]:
        watch.chores.append(lambda: attended.stand_still(watch, job["debug_mark"]))
    if job["held_shell"]:
        watch.chores.append(lambda: attended.end_if_asked(job["end_mark"]))
    run_steps(watch, job["steps"])
