"""The symptom of a report with no traceback: an error's answer, a line of the log, a hang or a death."""

import re
from collections.abc import Sequence

from harness.intake import marks
from harness.intake.finding.symptom import Symptom
from harness.intake.reading import FENCE
from harness.judge.drafts import ANY_LOG
from harness.tracebacks import causes

_STATUS = re.compile(
    r"""(?i:error[ ]code:|status(?:[ _]code)?"?[ ]?[:=]?|["']code["']:|HTTP(?:/[\d.]+"?)?|<Response[ ]\[
          |\b(?:returns?|returned|gets?|got|gives|answers
              |(?:fail|respon|repl|answer|reject|refus|end|back|error)\w{0,4}[ ]with)(?:[ ]an?)?)
      [ ]?(?P<code>4[0-3]\d|50\d)\b(?![.,]\d|[ ]?[a-z]*s\b)
    | \b(?P<named>[45]\d\d)[ ](?:Bad[ ]Request|Internal[ ]Server|Not[ ]Found|Unprocessable|Service|(?i:error))
    | (?P<bare>Internal[ ]Server[ ]Error)""",
    re.VERBOSE | re.ASCII,
)
_WISHED = re.compile(
    r"(?i)(?:\bexpect|\bshould|\bought|instead of|rather than)(?:(?!but|got|get)[^.,;]){0,40}$"
)
_BODY = re.compile(
    r"""\{[^{}]{0,300}?["'](?:message|msg|detail|error)["']:\s*+
    (?>"(?P<double>(?:[^"\\\n]|\\.){4,2000})|'(?P<single>(?:[^'\\\n]|\\.){4,2000}))""",
    re.VERBOSE,
)
_OTHER_PATH = re.compile(r'"(?:GET|HEAD) |favicon')
_REFUSAL = re.compile(
    r"\berror: ((?:unrecognized arguments|argument -|ambiguous option|the following)[^\n`]+)"
)
_RECORD = re.compile(
    r"""^.{0,120}?(?:\b(?P<level>INFO|WARNING|ERROR|CRITICAL)\b:?
        |\[\d{4}-[\d :.,-]{8,24}[^\]\n]{0,30}\](?![ ](?:INFO|WARNING|ERROR|CRITICAL)\b))
    (?:[ ]+[\d:., -]{8,28})?(?:[ ]*\[?[\w./-]+(?:\.py)?:\d+\])?[ ]+(?P<text>[^\n]{12,1000})
    | \b\w*(?P<python>Warning):[ ](?P<warned>[^\n]{12,1000})""",
    re.VERBOSE | re.MULTILINE | re.ASCII,
)
_CAUSE_OF_DEATH = re.compile(
    r"Fatal Python error: [\w ]{4,40}|Segmentation fault|Bus error|Illegal instruction|Watchdog timeout"
    r"|terminate called"
)
_DEATH = re.compile(
    rf"{_CAUSE_OF_DEATH.pattern}|(?:Async)?Engine(?:Dead|Generate)Error|died unexpectedly"
    r"|[Ee]ngine (?:core |process )?(?:is )?(?:dead|died)"
    r"|Received sigquit from a child|SIGQUIT received"
)
_DIES = re.compile(
    r"(?i)\b(?:server|engine|process|worker|container|vllm|sglang)\b[^.\n]{0,40}"
    r"\b(?P<verb>die[sd]|crash(?:es|ed)|exit(?:s|ed)|shuts? down|goes down|is killed|keeps restarting)\b"
    r"|\b(?:kills|crashes|(?:takes|brings) down) the (?:\w+ )?(?:server|engine)\b"
    r"|\u5d29\u6e83|\u6302\u6389"
)
_HANGS = re.compile(
    r"(?i)\b(?:hangs?|hanging|hung|stucks?(?! repeating| generating)|freezes?|frozen|deadlocks?|stalls?"
    r"|(?:blocks?|waits?) forever"
    r"|never (?:returns?|responds?|finish\w*|completes?|answers?|comes back)|no response|unresponsive"
    r"|(?:request|call|curl|client)s? (?:\w+ )?tim(?:es?|ed) out)\b"
    r"|\u5361\u4f4f|\u5361\u6b7b|\u65e0\u54cd\u5e94"
)
_NEGATED = re.compile(r"(?i)(?:\bnot?|n't|\bwithout|\bnever|\bneither) (?:\w+ )?(?:\w+,? n?or )?$")
_SILENTLY = re.compile(
    r"(?i)\bsilent|\b(?:no|without(?: an?y?)?) (?:\w+ )?(?:trace ?back|stack|error|exception|message)"
)
_AT_START = re.compile(
    r"(?i)\b(?:at|on|during|while|when) (?:\w+ )?(?:start(?:-?up|ing)?\b(?! of)|launch|loading|initiali)"
    r"|\bstart-?up (?:hang|stall|never|is stuck)|\bnever (?:starts|becomes ready)"
)
# A report with such a title is about what the engine answers. Its log is that of a healthy run.
_BAD_ANSWERS = re.compile(
    r"(?i)garb(?:age|led)|gibberish|nonsens|accuracy|\bslow(?:er)?\b|throughput|\u4e71\u7801|\u7cbe\u5ea6"
    r"|(?:wrong|incorrect|different|empty|repeated) (?:output|answer|result|text|response)"
)
_HAS_STARTED = re.compile(r"startup complete|Uvicorn running|fired up")
_WARNS = re.compile(r"(?i)\bwarn|\bspam|\bflood|\u8b66\u544a|\u544a\u8b66")
_IS_UP = re.compile(rf'{_HAS_STARTED.pattern}|"POST /|Prefill batch|Received request|Avg prompt')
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
    status = _status(text)
    is_up = bool(_IS_UP.search(text)) or (has_request and not _AT_START.search(title))
    checks: tuple[str, ...]
    if refusal := _REFUSAL.search(text):
        return _logged(re.sub(r" \(choose from.*", "", refusal[0]), volatile, before_ready=True)
    if answer := _answer(text, volatile, status, has_request):
        return answer
    if _says(_WARNS, title) and (warning := _warning(records, prose, volatile)):
        return warning
    # A healthy start logs errors too, such as about a kernel that the card lacks.
    started = max((found.start() for found in _HAS_STARTED.finditer(text)), default=0)
    is_healthy = bool(_BAD_ANSWERS.search(title))
    errors = (
        said
        for level, said in records
        if level in ("ERROR", "CRITICAL") and not _is_vague(said)
        if (text.find(said, started) >= 0 and not is_healthy) or _shared(prose, said) > 1
    )
    logged = next(filter(None, (_logged(said, volatile) for said in errors)), None)
    if _says(_HANGS, title):
        return _hang(records, volatile, is_up, logged)
    if logged:
        return logged
    cause = _CAUSE_OF_DEATH.search(text)
    death = cause or _DEATH.search(text)
    if _says(_HANGS, prose) and not (death or status or _says(_DIES, title)):
        return _hang(records, volatile, is_up, None)
    if death and not (cause or is_up):
        return None  # Any start that fails logs such words, also one that fails for what a draft lacks.
    if death:
        checks = ("ENGINE.ready", "not ENGINE.alive") if is_up else ("not ENGINE.ready",)
        return Symptom(None, death[0], None, causes.escape(death[0]), (), checks, death[0], {}, not is_up)
    if has_request and _says(_DIES, prose):
        # A symptom of checks alone asks that no server died. So this one asks for a log too, with any text.
        checks = ("ENGINE.ready", "not ENGINE.alive", "REQUEST.failed")
        checks += ("'Traceback' not in ENGINE.log",) * bool(_SILENTLY.search(prose))
        return Symptom(None, "The server dies on the request", None, ANY_LOG, when=checks)
    if has_request and status:
        return Symptom(None, f"HTTP {status}", None, when=(f"REQUEST.status == {status}",))
    return _warning(records, prose, volatile) if _says(_WARNS, prose) and not is_healthy else None


def is_by_the_way(symptom: Symptom, text: str) -> bool:
    """Whether the exception stands only in a warning, and the report's title is about something else."""
    lines = [line for line in text.split("\n") if symptom.message and symptom.message in line]
    title = text.partition("\n")[0]
    is_other = _says(_HANGS, title) or _says(_DIES, title) or _BAD_ANSWERS.search(title) or _status(title)
    return bool(is_other and lines) and all("WARNING" in line[:200] for line in lines)


def _says(words: re.Pattern[str], prose: str) -> bool:
    starts = (item.start(item.lastgroup or 0) for item in words.finditer(prose))
    return any(not _NEGATED.search(prose[max(0, start - 40) : start]) for start in starts)


def _shared(prose: str, said: str) -> int:
    """How many words of a log's line the reporter uses."""
    return sum(word in prose.lower() for word in set(re.findall(r"\w{5,}", said.lower())))


def _status(text: str) -> int | None:
    lines = (line for line in text.split("\n") if not _OTHER_PATH.search(line))
    named = (item for line in lines for item in _STATUS.finditer(line[:2000]))
    found = [item for item in named if not _WISHED.search(item.string[: item.start()][-60:])]
    best = min(found, key=lambda item: not item["code"], default=None)
    return int(best["code"] or best["named"] or 500) if best else None


def _answer(text: str, volatile: Sequence[str], status: int | None, has_request: bool) -> Symptom | None:
    """By a stretch of an error's body that reads the same in JSON and in Python."""
    for found, _ in zip(_BODY.finditer(text), range(20), strict=False):
        said = found["double"] or found["single"]
        around = text[max(0, found.start() - 200) : found.end() + 200]
        if re.search(r"(?i)error|detail|\b[45]\d\d\b", around) and not _is_vague(said):
            stable = (causes.describe_text(part, volatile)[0] or "" for part in re.split(r"\\.|[\"']", said))
            longest = max((re.split(r"[^ -~]|[{}<>]", part)[0] for part in stable), key=len).strip()
            # Common words are too little alone, but they tell the report's status from another fault's.
            if causes.is_telling(longest) or "NoneType" in said or (longest and status and has_request):
                literal = f"'{marks.unmarked(longest)}'"
                is_event = re.search(r"data: ?(?:\{[^{}]*)?$", text[: found.start()][-40:])  # After a 200.
                failed = f"REQUEST.status == {status}" if status and not is_event else "REQUEST.failed"
                checks = (failed, f"{literal} in REQUEST.text")
                return Symptom(None, literal.strip("'"), None, when=checks, said=literal)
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
    records: Sequence[tuple[str, str]], volatile: Sequence[str], is_up: bool, error: Symptom | None
) -> Symptom | None:
    if is_up:
        log = error.log if error else None
        return Symptom(None, "The request gets no answer", None, log, when=("REQUEST.timed_out",))
    # A start may only be slow. So the log must end where the reporter's does.
    last = _logged(records[-1][1], volatile) if records else None
    if last is None:
        return None
    ending = rf"{last.log}.*(?:\n.*){{0,5}}\n?\Z"
    checks = ("not ENGINE.ready", "ENGINE.exit_code is none")
    return Symptom(None, f"The start hangs after: {last.message}", None, ending, (), checks, "", {}, True)
