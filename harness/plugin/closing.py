"""The end of a pytest run: write the matrix, and see that a runner with no devices is not green."""

from contextlib import suppress
from pathlib import Path

import pytest

from harness.plugin import FILE_NAME, RESULT_PROPERTY


def results_folder(config: pytest.Config) -> Path:
    return config.invocation_params.dir / str(config.getoption("repro_results"))


class Closing:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._verdicts: set[object] = set()
        self._lines: list[str] = []
        self._files: dict[str, Path] = {}

    def pytest_runtest_logstart(self, nodeid: str, location: tuple[str, int | None, str]) -> None:
        if location[0].endswith(FILE_NAME):
            self._files[nodeid] = self._config.rootpath / location[0]

    @pytest.hookimpl(optionalhook=True)
    def pytest_handlecrashitem(self, crashitem: str, report: pytest.TestReport) -> None:
        if crashitem in self._files:
            from harness.errors import ReproError
            from harness.plugin.items import report_crash

            with suppress(ReproError):  # xdist's own report of the crash then stands.
                report_crash(self._config, self._files[crashitem], report)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        properties = dict(report.user_properties)
        if RESULT_PROPERTY in properties:
            self._verdicts.add(properties["repro_verdict"])

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if not self._verdicts:
            return
        from harness.api import write_report
        from harness.judge.verdicts import ABOUT_THE_ENGINE

        root = results_folder(self._config)
        try:
            self._lines.append(f"Matrix: {write_report(root)}")
        except Exception as error:  # The verdicts stand without it.
            self._lines.append(f"The matrix cannot be written: {error}")
        kind, rehearsal = self._config.getoption("repro_hardware"), self._config.getoption("repro_rehearse")
        if rehearsal:
            self._lines.append(f"This was a rehearsal of {rehearsal}. Nothing ran on a real device.")
        if (kind or rehearsal) and self._verdicts.isdisjoint(ABOUT_THE_ENGINE):
            self._lines.append(
                "No cell ran." if rehearsal else f"No cell ran on a real {kind} device. See `repro doctor`."
            )
            session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: "pytest.TerminalReporter") -> None:
        for line in self._lines:
            terminalreporter.write_line(line)
