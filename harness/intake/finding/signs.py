"""The symptom of a report with no traceback: an error's answer, a line of the log, a hang or a death."""

import re
from collections.abc import Sequence

from harness.intake import marks
from harness.intake.finding.symptom import Symptom
from harness.intake.reading import FENCE
from harness.tracebacks import causes

_STATUS = re.compile(
    r"""(?i:error[ ]code:|status(?:[ _]code)?"?[ ]?[:=]?|["']code["']:|HTTP(?:/[\d.]+"?)?|<Response[ ]\[
          |\b(?:returns?|returned|gets?|got|gives|answers|with)(?:[ ]an?)?)
      [ ]?(?P<code>[45]\d\d)\b(?![.,]\d|[ ]?[a-z]*s\b)
    | \b(?P<named>[45]\d\d)[ ](?:Bad[ ]Request|Internal[ ]Server|Not[ ]Found|Unprocessable|Service|(?i:error))
    | (?P<bare>Internal[ ]Server[ ]Error)""",
    re.VERBOSE | re.ASCII,
)
_BODY = re.compile(
    r"""\{[^{}]{0,300}?["'](?:message|detail|error)["']:\s*+
    (?:"(?P<double>(?:[^"\\\n]|\\.){8,2000}+)|'(?P<single>(?:[^'\\\n]|\\.){8,2000}+))""",
    re.VERBOSE,
)
_OTHER_PATH = re.compile(r'"(?:GET|HEAD) |favicon')
_REFUSAL = re.compile(
    r"\berror: ((?:unrecognized arguments|argument -|ambiguous option|the following)[^\n`]+)"
)
_RECORD = re.compile(
    r"""^.{0,120}?(?:\b(?P<level>INFO|WARNING|ERROR|CRITICAL)\b:?|\[\d{4}-[\d :.,-]{8,24}[^\]\n]{0,30}\])
    (?:[ ]+[\d:., -]{8,28})?(?:[ ]*\[?[\w./-]+(?:\.py)?:\d+\])?[ ]+(?P<text>[^\n]{12,1000})
    | \b\w*(?P<python>Warning):[ ](?P<warned>[^\n]{12,1000})""",
    re.VERBOSE | re.MULTILINE | re.ASCII,
)
_DEATH = re.compile(
    r"Fatal Python error: [\w ]{4,40}|Segmentation fault|Bus error|Illegal instruction|Watchdog timeout"
    r"|(?:Async)?Engine(?:Dead|Generate)Error|died unexpectedly"
    r"|[Ee]ngine (?:core |process )?(?:is )?(?:dead|died)"
    r"|Received sigquit from a child|SIGQUIT received|terminate called"
)
_DIES = re.compile(
    r"(?i)\b(?:server|engine|process|worker|container|vllm|sglang)\b[^.\n]{0,40}"
    r"\b(?:die[sd]|crash(?:es|ed)|exit(?:s|ed)|shuts? down|goes down|is killed|restarts)\b"
    r"|\u5d29\u6e83|\u6302\u6389"
)
_HANGS = re.compile(
    r"(?i)\b(?:hangs?|hanging|hung|stucks?|freezes?|frozen|deadlocks?|stalls?|(?:blocks?|waits?) forever"
    r"|never (?:returns?|responds?|finish\w*|completes?|answers?|comes back)|no response|unresponsive)\b"
    r"|\u5361\u4f4f|\u5361\u6b7b|\u65e0\u54cd\u5e94"
)
_NEGATED = re.compile(r"(?i)(?:\bnot?|n't|\bwithout|\bnever) (?:\w+ )?$")
_WARNS = re.compile(r"(?i)\bwarn|\bspam|\bflood|\u8b66\u544a|\u544a\u8b66")
_IS_UP = re.compile(
    r'startup complete|Uvicorn running|fired up|"POST /|Prefill batch|Received request|Avg prompt'
)
_NOISE = re.compile(r'Traceback|File "|^\s*[\^~]|Exception in ASGI|HTTP/1|leaked|destroy_process_group')
_FORM = re.compile(r"(?s)### (?:Checklist|Before submitting).*?(?=###|\Z)")
_MOST_RECORDS = 2000
_LOOKED_AT = 300_000


def find_sign(text: str, volatile: Sequence[str] = (), *, has_request: bool) -> Symptom | None:
    """The first line of `text` is its title. Without the report's own request, a status says too little."""
    text = text if len(text) < _LOOKED_AT else f"{text[: _LOOKED_AT // 2]}\n{text[-_LOOKED_AT // 2 :]}"
    records = [
        (found["level"] or found["python"] or "", said)
        for found, _ in zip(_RECORD.finditer(text), range(_MOST_RECORDS), strict=False)
        if not _NOISE.search(said := found["text"] or found["warned"])
    ]
    outside = "\n".join(_FORM.sub("", text).split(FENCE)[::2])
    prose = "\n".join(line for line in outside.split("\n") if not _RECORD.search(line))
    title = text.partition("\n")[0]
    status, answer = _status(text), _answer(text, volatile)
    checks: tuple[str, ...]
    if refusal := _REFUSAL.search(text):
        return _logged(re.sub(r" \(choose from.*", "", refusal[0]), volatile, before_ready=True)
    if answer:
        checks = (f"REQUEST.status == {status}" if status else "REQUEST.failed", f"{answer} in REQUEST.text")
        return Symptom(None, answer.strip("'"), None, when=checks, said=answer)
    if _says(_WARNS, title) and (warning := _warning(records, prose, volatile)):
        return warning
    errors = (said for level, said in records if level in ("ERROR", "CRITICAL") and not _is_vague(said))
    if logged := next(filter(None, (_logged(said, volatile) for said in errors)), None):
        return logged
    death = _DEATH.search(text)
    if _says(_HANGS, title) or (_says(_HANGS, prose) and not (death or status or _says(_DIES, title))):
        return _hang(text, records, volatile, has_request)
    if death:
        is_up = has_request or bool(_IS_UP.search(text))
        checks = ("ENGINE.ready", "not ENGINE.alive") if is_up else ("not ENGINE.ready",)
        return Symptom(None, death[0], None, causes.escape(death[0]), (), checks, death[0], {}, not is_up)
    if has_request and _says(_DIES, prose):
        # A symptom of checks alone asks that no server died. So this one asks for a log too, with any text.
        checks = ("ENGINE.ready", "not ENGINE.alive", "REQUEST.failed")
        return Symptom(None, "The server dies on the request", None, r"\S", when=checks)
    if has_request and status:
        return Symptom(None, f"HTTP {status}", None, when=(f"REQUEST.status == {status}",))
    return _warning(records, prose, volatile) if _says(_WARNS, prose) else None


def _says(words: re.Pattern[str], prose: str) -> bool:
    found = words.finditer(prose)
    return any(not _NEGATED.search(prose[max(0, item.start() - 30) : item.start()]) for item in found)


def _status(text: str) -> int | None:
    lines = (line for line in text.split("\n") if not _OTHER_PATH.search(line))
    found = [item for line in lines if (item := _STATUS.search(line[:2000]))]
    best = min(found, key=lambda item: not item["code"], default=None)
    return int(best["code"] or best["named"] or 500) if best else None


def _answer(text: str, volatile: Sequence[str]) -> str | None:
    """A stretch of an error's body that reads the same in JSON and in Python, as a literal for a check."""
    for found, _ in zip(_BODY.finditer(text), range(20), strict=False):
        said = found["double"] or found["single"]
        around = text[max(0, found.start() - 200) : found.end() + 200]
        if re.search(r"(?i)error|detail|\b[45]\d\d\b", around) and not _is_vague(said):
            stable = (causes.describe_text(part, volatile)[0] or "" for part in re.split(r"\\.|[\"']", said))
            longest = max((re.split(r"[^ -~]|[{}<>]", part)[0] for part in stable), key=len).strip()
            if causes.is_telling(longest) or "NoneType" in said:
                return f"'{marks.unmarked(longest)}'"
    return None


def _is_vague(said: str) -> bool:
    return causes.is_aftermath("", said) or bool(_DEATH.search(said)) or "Internal Server Error" in said


def _logged(said: str, volatile: Sequence[str], *, before_ready: bool = False) -> Symptom | None:
    message, pattern = causes.describe_text(said, volatile)
    if message is None or len(message) < len("out of memory"):
        return None
    return Symptom(
        None, message, None, pattern or causes.escape(message), said=said, before_ready=before_ready
    )


def _warning(records: Sequence[tuple[str, str]], prose: str, volatile: Sequence[str]) -> Symptom | None:
    """A healthy log has warnings too. Take the only one, or the one that the reporter writes about."""
    warnings = [said for level, said in records if level.upper() == "WARNING"]
    kinds = {symptom.log: symptom for said in warnings[:200] if (symptom := _logged(said, volatile))}
    words = set(re.findall(r"\w{4,}", prose.lower()))

    def shared(symptom: Symptom) -> int:
        return len(words.intersection(re.findall(r"\w{4,}", symptom.said.lower())))

    ranked = sorted(kinds.values(), key=shared, reverse=True)
    is_clear = len(ranked) == 1 or (len(ranked) > 1 and shared(ranked[0]) > max(1, shared(ranked[1])))
    return ranked[0] if is_clear else None


def _hang(
    text: str, records: Sequence[tuple[str, str]], volatile: Sequence[str], has_request: bool
) -> Symptom | None:
    if has_request or _IS_UP.search(text):
        return Symptom(None, "The request gets no answer", None, when=("REQUEST.timed_out",))
    # A start may only be slow. So the log must end where the reporter's does.
    last = _logged(records[-1][1], volatile) if records else None
    if last is None:
        return None
    ending = rf"{last.log}.*(?:\n.*){{0,5}}\n?\Z"
    checks = ("not ENGINE.ready", "ENGINE.exit_code is none")
    return Symptom(None, f"The start hangs after: {last.message}", None, ending, (), checks, "", {}, True)
