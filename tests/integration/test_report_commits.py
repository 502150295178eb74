"""The columns of commits that have really run."""

import re
import shutil

from tests.support.repositories import BUG, HEALTHY, Repository, behaving, engine_files, engine_scenario


def test_commits_of_one_second_stand_in_the_order_of_history_however_they_ran(project, tmp_path):
    repository = Repository(tmp_path / "engine")
    changes = {"Begin <b>": engine_files() | behaving(BUG), "Tidy": None, "Fix it": behaving(HEALTHY)}
    first, second, third = (repository.commit(*change) for change in changes.items())
    targets = (word for commit in (third, first, second) for word in ("--at", repository.at(commit)))
    assert project.run_text(engine_scenario(), *targets).verdicts.count("reproduced") == 2
    for folder in (repository.folder, project.cache / "sources"):  # As on the machine that publishes.
        shutil.rmtree(folder)
    assert project.repro("report").code == 0
    page = (project.results / "site/index.html").read_text(encoding="utf-8")
    assert re.findall('class="commit">([^<]*)', page) == ["Begin &lt;b&gt;", "Tidy", "Fix it"]
    assert re.findall(r'<td class="(\w+)', page) == ["reproduced", "reproduced", "passed"]
