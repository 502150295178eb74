"""Read a symptom's keys as they are meant, when they were pasted from a log or from source code.

Nothing here refuses: a stored result's scenario must open. `checks` refuses what is left.
"""

import builtins
import re
from collections.abc import Iterator, Mapping

from harness.tracebacks.lines import COLOUR_CODE, TIME_OF_DAY
from harness.tracebacks.model import PATTERN_IN_TEXT
from harness.tracebacks.scanner import find_tracebacks

CLASS = r"(?:(?:\w+|<locals>)\.)*[^\W\d]\w*(?:\([\w.]+(?:Error|Exception)\))?"
"""As a traceback prints it. Ray adds the cause's in parentheses."""
FUNCTION = r"[^\W\d]\w*|<[^<>]+>"

_LEVEL = "(?:DEBUG|INFO|WARNING|ERROR|CRITICAL)"
_PREFIX = re.compile(
    rf"^(?:(?:\([^()\n]*pid=\d+[^()\n]*\)|\[rank\d+\]:|\[{TIME_OF_DAY}[^\]\n]*\]"
    rf"|(?!\d\d:\d\d:\d\d(?: (?![-[]|{_LEVEL})|$))"  # A time with nothing else may be a duration.
    rf"(?:\[?{_LEVEL}\]?:? +|[IWEF]\d{{4}} )?{TIME_OF_DAY}(?:[ -]+{_LEVEL}\b)?"
    r"|\[?[\w.]+\.py:\d+\])(?: |$))+",
    re.MULTILINE,
)
_TELLING_CLASS = r"(?:\w+\.)*(?:_*[A-Z]\w*(?:Error|Exception|Exit|Interrupt|Iteration)|Exception)"
_EXCEPTION_LINE = re.compile(rf"(?:{_LEVEL}:? +|E +)?({_TELLING_CLASS})(?::\s*(.*))?", re.DOTALL)
_EXCEPTION_SPELLINGS = (
    re.compile(
        rf"(?:{_LEVEL}:? +|E +|raise +|except +)?(?P<name>{CLASS})(?:\(\)| *:\s*(?P<said>.*))?", re.DOTALL
    ),
    re.compile(r"""(?:raise +)?(?P<name>[\w.]+)\(f?(["'])(?P<said>[^{}\\]*?)\2\)(?: from \w+)?"""),
    re.compile(r"<class '(?P<name>[\w.]+)'>"),
)
_FUNCTION_SPELLING = re.compile(
    r"(?:.*\bline \d+,? in |in |(?:async )?def |\S+\.py(?::\d+)?(?::+| in ))?"
    r"(?:(?:\w+|<locals>)(?:\.|::?))*(?P<name>\w+|<[^<>]+>)(?:\(.*\)(?: ->.*)?)?:?"
)
_PRINTED_AS = {
    **dict.fromkeys(("IOError", "EnvironmentError", "os.error", "socket.error"), "OSError"),
    **dict.fromkeys(("asyncio.TimeoutError", "concurrent.futures.TimeoutError"), "TimeoutError"),
    "asyncio.CancelledError": "CancelledError",
    "json.JSONDecodeError": "JSONDecodeError",
    "pickle.PicklingError": "PicklingError",
    "pickle.UnpicklingError": "UnpicklingError",
    "queue.Empty": "_queue.Empty",
    "torch.cuda.OutOfMemoryError": "OutOfMemoryError",
}
_BUILT_IN = {
    name.lower(): item.__name__
    for name, item in vars(builtins).items()
    if isinstance(item, type) and issubclass(item, BaseException) and name.endswith("Error")
}


def understand(keys: Mapping[str, object]) -> dict[str, object]:
    """Give `exception`, `message` and `function` as a traceback has them."""
    texts = {
        key: _plain(value)
        for key in ("exception", "message", "function")
        if isinstance(value := keys.get(key), str) and _plain(value)
    }
    if "message" in texts:
        if re.search(r"\d $", str(keys["message"])):  # The blank may be there to tell 1 from 10.
            texts["message"] += " "
        _split_message(texts)
    if "exception" in texts:
        _split_exception(texts)
    found = _FUNCTION_SPELLING.fullmatch(texts.get("function", "").partition("\n")[0].strip("`"))
    if found and not texts["function"].endswith((".py", ".pyx")) and re.fullmatch(FUNCTION, found["name"]):
        texts["function"] = found["name"]
    return {**keys, **{key: text or None for key, text in texts.items()}}


def doubts_about(message: str) -> Iterator[str]:
    """A real message may look like this, so it is not refused."""
    if found := PATTERN_IN_TEXT.search(message):
        try:
            re.compile(message)
        except re.error as error:
            yield (
                f"symptom.message has {found[0].strip()}, but is no valid regular expression ({error}), "
                "so it is matched as plain text. If it is meant as one, correct it."
            )


def split_pasted_line(message: str) -> tuple[str, str] | None:
    """The class and the rest, if the message is the whole last line of a traceback."""
    return (found[1], found[2] or "") if (found := _EXCEPTION_LINE.fullmatch(message)) else None


def _plain(text: str) -> str:
    """As the judge reads a log. Of a whole traceback, its last line."""
    text = re.sub(r"\r\n?", "\n", COLOUR_CODE.sub("", text))
    if "Traceback (most recent call last)" in text and (found := find_tracebacks(f"{text}\n")):
        text = f"{found[-1].exception}: {found[-1].message}"
    return "\n".join(line.rstrip() for line in _PREFIX.sub("", text.strip()).split("\n")).strip()


def _split_message(texts: dict[str, str]) -> None:
    """A message may quote another class than its own, as when a worker's error is raised again."""
    if found := _EXCEPTION_LINE.fullmatch(texts["message"]):
        short = found[1].rpartition(".")[2]
        if "exception" not in texts:  # `Raised.matches` tries both readings.
            texts["message"] = short + texts["message"][found.end(1) :]
        elif re.search(rf"(?<![\w(]){short}\b", texts["exception"].partition(":")[0]):
            texts["message"] = found[2] or ""
    elif re.fullmatch(CLASS, name := texts.get("exception", "")):
        texts["message"] = texts["message"].removeprefix(f"{name}: ")


def _split_exception(texts: dict[str, str]) -> None:
    spellings = (spelling.fullmatch(texts["exception"].strip("`")) for spelling in _EXCEPTION_SPELLINGS)
    if found := next(filter(None, spellings), None):
        shorter, longer = sorted((found.groupdict().get("said") or "", texts.get("message", "")), key=len)
        if shorter in longer:
            name = re.sub(r"^(builtins|__main__)\.", "", found["name"])
            name = _PRINTED_AS.get(name) or _BUILT_IN.get(name.lower(), name)
            texts |= {"exception": name, "message": longer}


_ESCAPE = r"(?:\x1b|\\x1[bB]|\\033|\\u001[bB]|\\e)"
_COLOUR_IN_PATTERN = re.compile(rf"{_ESCAPE}\\?\[[0-9;]*[mK](?![?*+{{])")
_LINE_END_IN_PATTERN = re.compile(r"\\\\|(?:\r|\\r)(?:\??(?:\n|\\n))?")
_ONLY_IN_PATTERNS = re.compile(r"\\|\.[*+]|^\^|\(\?|\||\]\+|\]\*|\w\$$")
_BRACKETS = re.compile(r"\\.|(?:\((?!\?)[^\\|*+?^$]*?\)+|\[(?!\^|(?:\w-\w)+_?\])[^\\\]]+\]+)(?![*+?{])")
_MOMENT = re.compile(TIME_OF_DAY)


def understand_pattern(source: str) -> str:
    """A pattern for `log` that also matches the text that it was pasted from. It loses no match."""
    plain = _COLOUR_IN_PATTERN.sub("", source)
    plain = _LINE_END_IN_PATTERN.sub(lambda found: found[0] if found[0] == "\\\\" else r"\n", plain)
    return _or_as_text(plain) if _is_usable(plain) else source


def _or_as_text(source: str) -> str:
    flags = found[0] if (found := re.match(r"\(\?[a-zA-Z]+\)", source)) else ""
    body = source.removeprefix(flags)
    if re.fullmatch(r"\[[A-Za-z]\w{3,}\]:? ?", body):  # As a set of characters, it would match any log.
        return flags + as_pattern(body)
    if "x" in flags or re.search(r"\\\d|\(\?P", body) or not body.strip():
        return source
    if _ONLY_IN_PATTERNS.search(body):
        as_text = _BRACKETS.sub(lambda found: found[0] if found[0][0] == "\\" else as_pattern(found[0]), body)
    else:
        as_text = as_pattern(body) if re.search(r"[][()*+?^${}]", body) else body
    # A time outside a log's prefix belongs to the message.
    for prefix in _PREFIX.findall(re.sub(r"^\^|\\(?=\W)", "", body)):
        for moment in _MOMENT.findall(prefix):
            as_text = as_text.replace(moment, re.sub(r"\d+", r"\\d+", moment), 1)
    as_text = re.sub(r"(?<=pid=)\d+", r"\\d+", as_text)
    as_text = re.sub(r"(?<=[^\\ ]) +$", "(?: |$)", re.sub(r"^ +(?=\w)", "(?: |^)", as_text))
    if as_text == body or not _is_usable(as_text):
        return source
    return f"{flags}{body}|{as_text}"


def _is_usable(source: str) -> bool:
    try:
        return re.search(source, "") is None
    except re.error:
        return False


def as_pattern(text: str) -> str:
    """As `re.escape`, which is harder to read."""
    return re.sub(r"[][()*+?^${}|\\]", r"\\\g<0>", text)
