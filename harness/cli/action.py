"""`repro action`: the step of action.yml that runs the scenarios. docs/action.md is its manual."""

import json
import os
import secrets
import shlex
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from harness.cli import nights, options
from harness.errors import ExitCode, ReproError, UsageError

if TYPE_CHECKING:
    from harness.results.model import Result

# These run with the repository's own secrets and cache, whoever has written the code that is checked out.
_PRIVILEGED = ("pull_request_target", "workflow_run", "issue_comment")
_MOST_ROWS = 500  # GitHub drops a summary of over 1 MB.


def action(
    scenarios: Annotated[str, typer.Option(envvar="INPUT_SCENARIOS", help="Ids or folders.")] = "",
    mode: Annotated[Literal["run", "verify"], typer.Option(envvar="INPUT_MODE")] = "run",
    expect: Annotated[options.Expectation, typer.Option(envvar="INPUT_EXPECT")] = "passed",
    checkout: Annotated[Path, typer.Option(envvar="INPUT_CHECKOUT", metavar="DIR")] = Path(),
    at: Annotated[str, typer.Option(envvar="INPUT_AT", help="Pins to install beside the checkout.")] = "",
    variant: Annotated[str | None, typer.Option(envvar="INPUT_VARIANT")] = None,
    hardware: Annotated[Literal["cuda", "ascend"] | None, typer.Option(envvar="INPUT_HARDWARE")] = None,
    folder: Annotated[Path, typer.Option(metavar="DIR", help="For results and nights.")] = Path("reports"),
) -> None:
    """Run scenarios on a checkout within a GitHub workflow, and write the job's summary."""
    from harness import api
    from harness.cli import outcome, verify
    from harness.report.history import add_night
    from harness.results.model import StoredResult
    from harness.terminal import TerminalProgress, make_console

    results, console = folder / "results", make_console()
    common: dict[str, Any] = {
        "variant": variant,
        "hardware": hardware,
        "results": results,
        "progress": TerminalProgress(),
        "on_result": lambda result: outcome.show_result(console, StoredResult(result, result.folder)),
    }
    with _as_a_step():
        _refuse_strangers()
        selectors = _selectors(scenarios)
        _check_history(checkout)
        if mode == "verify" and (branch := os.environ.get("GITHUB_BASE_REF")):  # Only a pull request has one.
            base = f"origin/{branch}"
            verification = api.verify_fix(*selectors, repo=checkout, base=base, at=at, **common)
            verify.present(verification)
            nights.add_to_job_summary(verification.summary)
            raise typer.Exit(verification.exit_code)
        found = api.reproduce(*selectors, at=f"{at} {checkout.resolve().as_uri()}", expect=expect, **common)
        # A scenario of a feature that is gone says so, and must not fail every later pull request.
        applying = [result for result in found if result.verdict != "not-applicable"] or found
        code = outcome.exit_code(applying, expect)
        nights.tell(_summary(found, expect, code))
        api.write_report(results)
        if os.environ.get("GITHUB_EVENT_NAME") == "schedule":
            add_night(shutil.copytree(results / "cells", folder / "tonight/cells").parent, folder / "nights")
            nights.tell_changes(folder / "nights")
        raise typer.Exit(code)


@contextmanager
def _as_a_step() -> Iterator[None]:
    """The runner would obey a line of an engine's log that looks like one of its commands."""
    from harness.report.text import markdown_text
    from harness.terminal import plain, print_error

    token = secrets.token_hex(16)
    print(f"::stop-commands::{token}", flush=True)
    try:
        yield
    except ReproError as error:
        print_error(str(error))
        nights.add_to_job_summary(f"### Nothing was tested\n\n{markdown_text(plain(error).plain, 1000)}")
        raise typer.Exit(error.exit_code) from None
    finally:
        print(f"::{token}::", flush=True)


def _refuse_strangers() -> None:
    """A checkout's build and its scenarios are code, and run as the job does."""
    name, path = os.environ.get("GITHUB_EVENT_NAME"), os.environ.get("GITHUB_EVENT_PATH")
    event = json.loads(Path(path).read_bytes()) if path else {}
    request = event.get("pull_request") or {}
    source = (request.get("head") or {}).get("repo") or (event.get("workflow_run") or {}).get(
        "head_repository"
    )
    is_ours = (source or {}).get("full_name") == os.environ.get("GITHUB_REPOSITORY", "")
    if name in _PRIVILEGED and not is_ours:
        raise UsageError(f"On `{name}`, a fork's code would run with your secrets. Use `on: pull_request`.")
    if request and not is_ours and os.environ.get("RUNNER_ENVIRONMENT") != "github-hosted":
        raise UsageError("A fork's code must not run on a self-hosted runner. Use `runs-on: ubuntu-24.04`.")


def _selectors(text: str) -> list[str]:
    try:
        if words := shlex.split(text, comments=True):
            return words
    except ValueError as error:
        raise UsageError(f"`scenarios` cannot be read: {error}. Quote a path that has spaces.") from None
    raise UsageError("`scenarios` is empty. Name ids or folders, as in `scenarios: tests/repro`.")


def _check_history(checkout: Path) -> None:
    """The wrong version would choose the wrong recipes."""
    from harness.environment.commits.clones import ask, find_checkout
    from harness.run.services import Services
    from harness.scenario.versions import Origin, Pin

    if (top := find_checkout(checkout.resolve())) is None:
        raise UsageError(
            f"{checkout.resolve()} is not a git checkout. Put `actions/checkout` before this step."
        )
    if ask(top, "rev-parse", "--is-shallow-repository") == "true":
        pin = Pin("", None, origin=Origin(checkout.resolve().as_uri()))
        if Services().locator.locate(pin, ["any"]).version is None:
            raise UsageError(
                "Only the checkout's tags tell its version. Give `actions/checkout` `fetch-depth: 0`."
            )


def _summary(results: "Sequence[Result]", expect: str, code: ExitCode) -> str:
    from harness.report.text import SYMBOLS, counted, markdown_code, markdown_text, shorten

    wanted = sum(result.verdict == expect for result in results)
    heading = {ExitCode.AS_EXPECTED: "As expected", ExitCode.SURPRISE: "Failed"}.get(code, "Cannot tell")
    lines = [f"### {heading}: {wanted} of {counted(len(results), 'scenario')} gave {expect}", ""]
    lines += ["| Scenario | Verdict | Hardware | Reason |", "|---|---|---|---|"]
    for result in sorted(results, key=lambda result: result.verdict == expect)[:_MOST_ROWS]:
        reason = markdown_code(shorten(result.reason, 300)) * (result.verdict != "passed")
        verdict, hardware = f"{SYMBOLS[result.verdict]} {result.verdict}", markdown_text(str(result.hardware))
        lines.append(f"| {markdown_text(result.scenario)} | {verdict} | {hardware} | {reason} |")
    return "\n".join(lines) + "\n"
