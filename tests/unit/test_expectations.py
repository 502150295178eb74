"""What a scenario's `versions` say about a cell."""

import pytest

from harness.scenario import expectation
from tests.support.evidence import load_text, versions
from tests.support.scenarios import script_scenario, table


@pytest.fixture
def having(tmp_path):
    def load(*parts, **keys):
        return load_text(tmp_path, script_scenario("true", table("versions", **keys), *parts))

    return load


@pytest.mark.parametrize(
    ("version", "verdict"),
    [
        ("0.5", "passed"),
        ("1.0", "reproduced"),
        ("1.5", "other-failure"),
        ("2", "passed"),
        ("3", "reproduced"),
    ],
)
def test_ranges_are_alternatives_and_broken_wins(having, version, verdict):
    scenario = having(affected=["vllm>=1,<2", "vllm==3"], broken=["vllm==1.5"])
    assert expectation.expected_verdict(scenario, "default", versions(vllm=version)) == verdict


def test_a_variant_may_have_its_own_affected_even_an_empty_one(having):
    scenario = having(table("variants.inherits"), table("variants.immune", affected=[]), affected=["*"])
    assert expectation.expected_verdict(scenario, "inherits", {}) == "reproduced"
    assert expectation.expected_verdict(scenario, "immune", {}) == "passed"


def test_a_target_outside_applies_or_without_the_engine_is_not_applicable(having):
    scenario = having(reported="vllm==1", applies=["vllm<2", "sglang"])
    assert expectation.why_not_applicable(scenario, versions(vllm="1.9")) is None
    assert "vllm<2 or sglang" in expectation.why_not_applicable(scenario, versions(vllm="2"))
    assert "about vllm" in expectation.why_not_applicable(scenario, versions(sglang="1"))


@pytest.mark.parametrize(("version", "needed"), [("1", True), ("2", False)])
def test_a_lock_is_needed_only_where_a_dependency_could_decide(having, version, needed):
    scenario = having(reported="vllm==1", applies=["vllm<2 torch<3"], affected=["vllm<2 torch<3"])
    assert expectation.applicability_needs_lock(scenario, versions(vllm=version)) is needed
    assert expectation.expectation_needs_lock(scenario, "default", versions(vllm=version)) is needed
