"""The shipped scenarios, judged on evidence recorded from real engines."""

from dataclasses import replace

import pytest

from harness.judge.attempt import judge
from harness.judge.evidence import load_evidence
from harness.judge.watch import SymptomWatch
from harness.loading import load_scenario
from tests.support import DATA, REPOSITORY

RECORDINGS = sorted(file.parent for file in DATA.glob("recorded/*/*/evidence.json"))
IDS = sorted({folder.parent.name for folder in RECORDINGS})
each_recording = pytest.mark.parametrize(
    "folder", RECORDINGS, ids=lambda path: f"{path.parent.name}/{path.name}"
)


def shipped(scenario_id):
    return load_scenario(REPOSITORY / "scenarios" / scenario_id)


def watch_stops(symptom, evidence):
    watch = SymptomWatch(symptom)
    for step, log in evidence.logs.items():
        data = log.path.read_bytes()
        for start in range(0, len(data), 997):
            watch.feed(step, data[start : start + 997])
            watch.feed(step, b"")
    return watch.holds


def verdict_with(scenario_id, symptom):
    scenario = shipped(scenario_id)
    changed = replace(scenario, document=scenario.document.model_copy(update={"symptom": symptom}))
    evidence = load_evidence(DATA / "recorded" / scenario_id / "reproduced")
    stopped = watch_stops(symptom, evidence)  # The recorded cell was stopped for its own symptom.
    return judge(changed, evidence.model_copy(update={"stopped_early": stopped})).verdict


def test_each_of_the_five_bugs_is_recorded_with_its_fix():
    recorded = {(folder.parent.name[:3], folder.name) for folder in RECORDINGS}
    assert recorded >= {(f"00{number}", name) for number in range(5) for name in ("reproduced", "passed")}


@each_recording
def test_a_recording_gets_its_verdict(folder):
    assert judge(shipped(folder.parent.name), load_evidence(folder)).verdict == folder.name


@each_recording
def test_the_live_watch_agrees_with_the_judge(folder):
    symptom = shipped(folder.parent.name).document.symptom
    assert watch_stops(symptom, load_evidence(folder)) is (folder.name == "reproduced")


@pytest.mark.parametrize("scenario_id", IDS)
@pytest.mark.parametrize(
    "change",
    [{"message": "has no attribute 'other'"}, {"function": "other"}, {"exception": "KeyError"}],
    ids=min,
)
def test_a_symptom_that_differs_in_one_key_is_another_failure(scenario_id, change):
    symptom = shipped(scenario_id).document.symptom.model_copy(update=change)
    assert verdict_with(scenario_id, symptom) == "other-failure"


@pytest.mark.parametrize("scenario_id", IDS)
def test_the_symptom_of_another_scenario_is_another_failure(scenario_id):
    others = [shipped(other).document.symptom for other in IDS if other != scenario_id]
    assert {verdict_with(scenario_id, symptom) for symptom in others} == {"other-failure"}
