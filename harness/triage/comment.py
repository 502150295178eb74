"""The comment that ends a triage, in GitHub's Markdown. A report's text stays text in it."""

import re
from collections.abc import Iterator
from pathlib import Path

from harness.api import CellResult
from harness.bisect.summary import brief_blocks
from harness.report.text import markdown_code, markdown_text, shorten, showable, web_address
from harness.results.searches import Search
from harness.scenario.catalog import FILE_NAME
from harness.triage.stages import Triage

_LONGEST_FILE = 20_000
_MOST_MATCHES = 3
_FOLDERS = re.compile(r"(?<![\w.:/])/(?!v\d/)(?:[\w.@+-]+/){2,}")
"""They would tell about the triager's machine."""


def write_comment(triage: Triage) -> str:
    release = " ".join(
        markdown_text(_FOLDERS.sub("", text.replace("`", ""))) for text in triage.about_release
    )
    found = (_headline(triage), release, *_matches(triage), _table(triage))
    paragraphs = (*found, *_more(triage), *_conditions(triage))
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def _headline(triage: Triage) -> str:
    reported, newest = triage.reported, triage.newest
    if reported is None:
        return "**This report could not be rerun.**"
    at = _code(reported.target)
    if not triage.is_reproduced:
        if newest and newest.verdict == "reproduced":
            return f"**Reproduced on the newest release, {_code(newest.target)}**, but not on {at}."
        told = "That does not show that the report is wrong, or that the bug is fixed."
        what = "rerun to a verdict" if reported.verdict in ("error", "skipped") else "reproduced"
        return f"**Not {what} on {at}.** {told}"
    if newest is reported:
        return f"**Reproduced on {at}, which is the newest release.**"
    endings = {"reproduced": "It is still there on", "passed": "It no longer shows on"}
    ending = endings.get(newest.verdict if newest else "")
    later = f"{ending} {_code(newest.target)}." if newest and ending else "Whether it is fixed is not known."
    return f"**Reproduced on {at}.** {later}"


def _matches(triage: Triage) -> Iterator[str]:
    for match in triage.draft.matches[:_MOST_MATCHES]:
        link = f" (<{match.url}>)" if web_address(match.url) else ""
        known = f"{_code(match.scenario)}, {markdown_text(match.title)}{link}"
        yield f"This looks like a known bug: {known}. {markdown_text(match.fix)}"


def _table(triage: Triage) -> str:
    results = {result.target: result for result in (triage.reported, triage.newest) if result}
    rows = [
        f"| {_code(target)} | {item.verdict} | {_code(item.reason, 600)} |"
        for target, item in results.items()
    ]
    return "\n".join(["| Release | Verdict | Reason |", "|---|---|---|", *rows]) if rows else ""


def _more(triage: Triage) -> Iterator[str]:
    if triage.search:
        yield from _bisection(triage.search, triage.draft.path)
    if reduction := triage.reduction:
        kept = ", ".join(_code(item.name) for item in reduction.kept) or "nothing but the plain engine"
        sure = (
            "It needs" if reduction.status == "reduced" else "The reduction did not finish. So far it keeps"
        )
        yield f"{sure} {kept}. {len(reduction.removed)} other things could be left out."
    yield from (markdown_text(_FOLDERS.sub("", text), 600) for text in triage.left_undone)


def _bisection(search: Search, folder: Path) -> list[str]:
    """Without the folders of the triager's machine."""
    command = search.command.replace(str(folder), folder.name)
    return brief_blocks(
        search.model_copy(update={"command": command, "reason": _FOLDERS.sub("", search.reason)})
    )


def _conditions(triage: Triage) -> Iterator[str]:
    if (result := triage.reported) is None:
        return
    yield _device(result)
    folder = triage.reduction.path if triage.reduction else triage.draft.path
    files = [folder / name for name in (FILE_NAME, "script.py") if (folder / name).is_file()]
    rerun = f"It runs with `repro run {folder.name} --variant {result.variant}`."
    others = sorted(path.name for path in folder.iterdir() if path not in files)
    rerun += f" Its folder also needs {', '.join(map(_code, others))}, not shown here." * bool(others)
    yield "\n\n".join(["<details><summary>The scenario</summary>", *map(_block, files), rerun, "</details>"])


def _device(result: CellResult) -> str:
    model = result.models.get("model")
    is_tiny = model is not None and model.source.startswith("tiny:")
    used = (
        f" The model was {_code(model.source)}{', a small stand-in with made-up weights' * is_tiny}."
        if model
        else ""
    )
    hardware = markdown_text(str(result.hardware))
    if not result.emulated:
        return f"The cell asked for {hardware}.{used}"
    return (
        f"The device was emulated: the released engine's own code ran on a CPU, with {hardware}. "
        f"Nothing ran on a real GPU or NPU.{used}"
    )


def _code(text: str, most: int = 200) -> str:
    return markdown_code(showable(shorten(_FOLDERS.sub("", text), most)))


def _block(file: Path) -> str:
    text = showable(file.read_text(encoding="utf-8"))
    if len(text) > _LONGEST_FILE:
        return f"{file.name} is too long to show here."
    fence = "`" * max(3, max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence}{'toml' if file.suffix == '.toml' else 'python'}\n{text.rstrip()}\n{fence}"
