"""Made-up results for the report's tests and benchmark, written through the real models."""

import datetime
import functools
import itertools
import json
import os
import random
from collections.abc import Mapping, Sequence
from pathlib import Path

from packaging.version import Version

from harness.environment.lock import Lock, LockedPackage
from harness.host import MachineFacts
from harness.judge.evidence import Evidence, Response, StepRecord
from harness.judge.verdicts import Check, Sighting, Verdict, deciding_attempt, is_surprise
from harness.results.model import (
    FILE_NAME,
    LOCK_NAME,
    Attempt,
    CommitFacts,
    LockFacts,
    Result,
    attempt_folder,
)
from harness.results.searches import Probe, Search, store_search
from harness.scenario.format import Hardware
from harness.scenario.plan import Plan, PlannedRequest, PlannedServe

FIRST_NIGHT = datetime.datetime(2025, 9, 1, 2, tzinfo=datetime.UTC)
RELEASE_DAY = datetime.date(2025, 7, 7)
EMULATED = Hardware(kind="cuda", emulated=True)
REAL = {"variant": "reported", "hardware": Hardware(kind="cuda"), "device_model": "NVIDIA H100"}
"""The arguments of a run on a real device."""
MACHINE = MachineFacts(host="runner-1", system="Linux 6.8", architecture="x86_64", cores=8, memory_gb=32)
TRACEBACK = """Traceback (most recent call last):
  File "/env/vllm/entrypoints/api_server.py", line 90, in create_chat_completion
    return await serving.create(request)
AttributeError: 'ActorHandle' object has no attribute 'decoding_config'
"""
SCENARIO = """format = 1
title = "Chat requests fail"

[[steps]]
id = "server"
serve = "python -m server --port {{ port }}"

[[steps]]
id = "chat"
request = "/v1/chat/completions"

[symptom]
exception = "AttributeError"
function = "create_chat_completion"

[success]
when = ["chat.status == 200"]
"""
_REASONS = {
    "reproduced": "server: AttributeError: 'ActorHandle' object has no attribute 'decoding_config'",
    "passed": "Every step ran, and every success check holds.",
    "other-failure": "The server 'server' exited with code 1 before it was ready.",
    "error": "The download failed.",
    "skipped": "It needs 1 CUDA device.",
    "not-applicable": "The target is outside `applies`.",
}


class MadeResults:
    """A folder of results. Each one that is added starts a second after the one before, on its night."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._numbers = itertools.count()
        root.mkdir(parents=True, exist_ok=True)

    def add(
        self,
        target: str = "vllm==0.4.1",
        verdict: Verdict | Sequence[Verdict] = "passed",
        *,
        scenario: str = "001-chat",
        night: int = 0,
        as_of: datetime.date | None = None,
        packages: Mapping[str, str] | None = None,
        seen: Sequence[tuple[str, str]] = (),
        log: bytes = b"Started.\n",
        responses: Sequence[Response] = (),
        scenario_text: str = SCENARIO,
        body: str | None = None,
        **fields: object,
    ) -> Path:
        """Store a result and give its folder. Several verdicts are attempts; `fields` are the result's.

        With `body`, a healthy request comes first, and then that text is sent from a file.
        """
        number = next(self._numbers)
        folder = self.root / "cells" / f"{number:06}"
        (kept := folder / "scenario" / scenario.replace("/", "_")).mkdir(parents=True)
        (kept / "scenario.toml").write_text(scenario_text, encoding="utf-8")
        if body is not None:
            (kept / "body.json").write_text(body, encoding="utf-8")
        verdicts = [verdict] if isinstance(verdict, str) else list(verdict)
        ran = verdict not in ("skipped", "not-applicable", "error")
        overall = verdicts[deciding_attempt(verdicts)] if ran else verdicts[0]
        facts = {
            "scenario": scenario,
            "variant": "emulated",
            "target": target,
            "verdict": overall,
            "expected": overall if ran else None,
            "reason": _REASONS[overall],
            "seconds": 42.0,
            "started": FIRST_NIGHT + datetime.timedelta(days=night, seconds=number),
            "title": "Chat requests fail",
            "url": "https://example.org/issues/1",
            "hardware": EMULATED,
            "machine": MACHINE,
            "harness": "0.1.0",
            "as_of": as_of,
            "scenario_digest": "5ce0a410",
        }
        if ran:
            lock, text = _lock(target, as_of or RELEASE_DAY, tuple((packages or {"torch": "2.2.1"}).items()))
            (folder / LOCK_NAME).write_text(text, encoding="utf-8")
            facts |= {
                "backend": "venv",
                "lock": LockFacts(digest=lock.digest, python=lock.python, as_of=lock.as_of),
                "attempts": [
                    _attempt(attempt_folder(folder, index), one, seen, log, responses, body is not None)
                    for index, one in enumerate(verdicts, 1)
                ],
            }
        emulated = fields.get("hardware", EMULATED).emulated
        if emulated:
            facts |= {"emulator": "e301a702", "stand_ins": ["torch.cuda", "vllm._C.rms_norm"] * ran}
        facts |= fields | ({} if ran else {"device_model": None})
        result = Result(emulated=emulated, surprise=is_surprise(overall, facts["expected"]), **facts)
        (folder / FILE_NAME).write_text(result.model_dump_json(indent=2), encoding="utf-8")
        return folder

    def add_row(self, verdicts: Mapping[str, Verdict | Sequence[Verdict]], **fields: object) -> list[Path]:
        """One result for each version of vllm."""
        return [self.add(f"vllm=={version}", verdict, **fields) for version, verdict in verdicts.items()]

    def add_search(self, probes: Sequence[Probe] = (), **fields: object) -> Path:
        facts = {
            "scenario": "001-chat",
            "variant": "emulated",
            "emulated": True,
            "started": FIRST_NIGHT,
            "axis": "releases",
            "looks_for": "bug",
            "good": "vllm==0.4.0",
            "bad": "vllm==0.4.1",
            "status": "found",
            "before": "vllm==0.4.0",
            "after": "vllm==0.4.1",
            "candidates": [],
            "confidence": 0.97,
            "runs": len(probes),
        }
        return store_search(Search(**facts | fields, probes=list(probes)), self.root)


def add_grid(made: MadeResults, scenarios: int, releases: int, *, log_lines: int = 100) -> None:
    """Every scenario on every release, with locks of 150 packages, of which 15 change with each release."""
    line = "INFO 09-01 02:{:02}:{:02} [loader.py:{}] Loading weights took {:.2f} seconds <rank 0> 'model'\n"
    pick = random.Random(0).randrange  # A log of equal lines would compress to nothing.
    log = "".join(
        line.format(pick(60), pick(60), pick(999), pick(999) / 100) for _ in range(log_lines)
    ).encode()
    for release in range(releases):
        packages = {f"library-{index}": f"1.{(release + index) // 10}" for index in range(150)}
        for number in range(scenarios):
            start = number * 7 % releases
            verdict = "reproduced" if start <= release < start + releases // 8 + 1 else "passed"
            made.add(
                f"vllm==0.{release // 10}.{release % 10}",
                verdict,
                scenario=f"{number:03}-made-up",
                packages=packages,
                seen=[("chat.seconds", f"{1 + release % 7 / 10}")],
                log=log,
                expected="passed" if release == start and number % 10 == 0 else verdict,
                **(REAL if number % 3 == 2 else {}),
            )


def add_sparse(made: MadeResults, scenarios: int, each: int) -> None:
    """Every scenario on a few releases that no other has run on."""
    for number, index in itertools.product(range(scenarios), range(each)):
        release = index * scenarios + number
        verdict = "passed" if index else "reproduced"
        made.add(f"vllm==0.{release // 10}.{release % 10}", verdict, scenario=f"{number:03}-made-up")


def repeat_night(first: Path, night: Path, days: int, *, with_scenarios: bool = True) -> None:
    """Store the results in `first` again, some days later. All files but result.json are hard links."""
    for parent, folders, names in os.walk(first):
        folders[:] = [name for name in folders if with_scenarios or name != "scenario"]
        (copy := night / Path(parent).relative_to(first)).mkdir(parents=True)
        for name in names:
            if name == FILE_NAME:
                result = json.loads(Path(parent, name).read_bytes())
                started = datetime.datetime.fromisoformat(result["started"]) + datetime.timedelta(days)
                (copy / name).write_text(json.dumps(result | {"started": started.isoformat()}, indent=2))
            else:
                os.link(f"{parent}/{name}", copy / name)


@functools.lru_cache(maxsize=8)
def _lock(target: str, as_of: datetime.date, others: tuple[tuple[str, str], ...]) -> tuple[Lock, str]:
    pins = [word.split("==") for word in target.split() if "==" in word and word[-1].isdigit()]
    packages = (
        LockedPackage(name, Version(version), ("sha256:" + "ab" * 32,), 1000)
        for name, version in sorted(dict([*pins, *others]).items())
    )
    lock = Lock(" ".join(target.split()), "3.11", "x86_64", as_of, tuple(packages))
    return lock, lock.text()


def _attempt(
    folder: Path,
    verdict: Verdict,
    seen: Sequence[tuple[str, str]],
    log: bytes,
    responses: Sequence[Response],
    sends_file: bool,
) -> Attempt:
    status, shows = (200 if verdict == "passed" else 500), verdict == "reproduced"
    payload = json.dumps({"messages": [{"role": "user", "content": "Name a fruit."}]})
    steps = [
        PlannedServe(id="server", command="python -m server --port 8000", timeout=1800, port=8000, ready="/"),
        PlannedRequest(id="chat", path="/v1/chat/completions", port=8000, timeout=300, payload=payload),
    ]
    answers = list(responses) or [Response(status=status, text='{"content": "A pear."}', seconds=1.5)]
    records = {
        "server": StepRecord(started=0.1, ended=30, ready=True, alive=True),
        "chat": StepRecord(started=30, ended=31.5, responses=answers),
    }
    if sends_file:
        healthy = steps[1].model_copy(update={"id": "warm"})
        steps[1:] = [healthy, steps[1].model_copy(update={"payload": None, "body": "body.json"})]
        records["warm"] = StepRecord(started=30, ended=30, responses=[Response(status=200, text="{}")])
    folder.mkdir(parents=True)
    evidence = Evidence(plan=Plan(steps=steps), steps=records, seconds=32)
    (folder / "evidence.json").write_text(evidence.model_dump_json(indent=1), encoding="utf-8")
    (folder / "server.log").write_bytes(log + TRACEBACK.encode() * shows)
    values = [("chat.status", str(status)), *seen]
    return Attempt(
        verdict=verdict,
        reason=_REASONS[verdict],
        seconds=32,
        checks=[
            Check(part="symptom", text='a traceback of "AttributeError"', holds=shows),
            Check(part="success", text="chat.status == 200", holds=status == 200, seen=values),
        ],
        sighting=Sighting(step="server", line=log.count(b"\n") + 1, text=TRACEBACK) if shows else None,
    )


def add_showcase(made: MadeResults) -> None:
    """A few scenarios that between them have every verdict and every mark."""
    course = {"0.4.0": "passed", "0.4.1": "reproduced", "0.4.2": "passed"}
    made.add("vllm==0.3.0", "not-applicable")
    for night in (8, 9):
        folders = made.add_row(course, night=night, seen=[("chat.seconds", f"1.{night}")])
    made.add_row({"0.4.0": "passed", "0.4.1": "passed"}, night=9, **REAL)
    made.add("vllm==0.4.2", "skipped", night=9, **REAL)
    made.add("vllm@" + "c0ffee12" * 5, "passed", night=9, expected=None)
    made.add("vllm==0.4.2", "other-failure", night=9, as_of=datetime.date(2025, 7, 30), expected=None)
    points = zip(course.items(), folders, strict=True)
    made.add_search(
        [
            Probe(point=f"vllm=={name}", verdict=verdict, result=folder.name)
            for (name, verdict), folder in points
        ],
        summary="**Culprit:** vllm 0.4.1",
    )
    race = {"scenario": "002-race", "title": "并发请求时流式输出乱码"}
    made.add("vllm==0.4.0", "passed", **race)
    made.add("vllm==0.4.1", ["reproduced", "passed", "passed", "reproduced", "passed"], night=9, **race)
    made.add("vllm==0.4.2", "passed", night=8, **race)
    made.add("vllm==0.4.2", "error", night=9, **race)
    ascend = {
        "scenario": "003-rank",
        "title": "Wrong rank",
        "hardware": Hardware(kind="ascend", emulated=True),
    }
    made.add("vllm==0.9.1 vllm-ascend==0.9.0rc2", "reproduced", night=9, **ascend)
    made.add("vllm==0.9.1 vllm-ascend==0.9.1rc1", "passed", night=8, **ascend)
    made.add(
        "vllm==0.9.1 vllm-ascend==0.9.1rc1",
        "reproduced",
        night=9,
        expected="passed",
        packages={"torch": "2.3"},
        **ascend,
    )
    cpu = {"scenario": "004-weights", "title": "Dummy weights", "variant": "default", "hardware": Hardware()}
    made.add("sglang==0.4.4", "other-failure", night=9, **cpu)
    made.add("sglang==0.4.4.post1", "error", night=9, **cpu)


MARKUP = '<img src=x onerror="window.harmed=1"><script>window.harmed=1</script>]]>--></pre>'
UNRULY = (
    f"{MARKUP} | `a` [b](javascript:c) *d* @someone #12 {{{{ 7*7 }}}} \x00\x1b[2J\x85\u202e\uffff 你好\n# e"
)
"""Text that some format or other would take for its own."""


def add_unruly(made: MadeResults) -> Path:
    """A surprise with foreign text in every field that can hold some."""
    made.add_search([Probe(point=UNRULY, verdict="passed")], scenario=f"../{UNRULY}"[:60], summary=UNRULY)
    return made.add(
        f"vllm@{UNRULY}",
        "reproduced",
        scenario=f"../{UNRULY}"[:60],
        variant=UNRULY,
        title=UNRULY,
        reason=UNRULY,
        url="javascript:window.harmed=1",
        expected="passed",
        notes=[UNRULY],
        stand_ins=[UNRULY],
        device_model=UNRULY,
        seen=[(UNRULY, UNRULY), (f"chat.json[{UNRULY}]", "3")],
        log=UNRULY.encode() + b"\xff\xfe broken\n",
        responses=[Response(status=500, text=UNRULY, problem=UNRULY)],
    )


def add_latest(made: MadeResults, night: int, version: str, verdict: Verdict, **fields: object) -> Path:
    """A run of `vllm==latest`, which is expected to pass."""
    day = FIRST_NIGHT.date() + datetime.timedelta(night)
    return made.add(f"vllm=={version}", verdict, night=night, as_of=day, **{"expected": "passed", **fields})


def add_commit(made: MadeResults, digit: str, generation: int, verdict: Verdict, **fields: object) -> Path:
    """A run of a commit whose hash repeats `digit`."""
    commit = CommitFacts(subject=f"Change number {generation}", generation=generation)
    target = f"vllm@git+https://example.org/vllm@{digit * 40}"
    return made.add(target, verdict, commit=commit, expected=None, **fields)
