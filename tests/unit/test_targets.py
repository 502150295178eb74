"""Targets, and ranges of versions."""

import pytest

from harness.scenario.versions import Range, Target
from tests.support.evidence import versions


@pytest.mark.parametrize(
    ("text", "spelled"),
    [
        ("vllm-ascend==0.9.0rc2 vllm==0.9.1", "vllm==0.9.1 vllm-ascend==0.9.0rc2"),
        ("  vLLM_Ascend == v0.9.0RC2\n", "vllm-ascend==0.9.0rc2"),
        ("sglang[srt, all]==0.4.4.post3", "sglang[all,srt]==0.4.4.post3"),
        ("vllm==latest", "vllm==latest"),
        ("", ""),
    ],
)
def test_a_target_has_one_spelling(text, spelled):
    assert str(Target.parse(text)) == spelled
    assert Target.parse(spelled) == Target.parse(text)


@pytest.mark.parametrize(
    "text", ["vllm", "0.9.1", "vllm>=0.9", "vllm=0.9", "vllm==0.9.*", "vllm==newest", "vllm==1 VLLM==2"]
)
def test_what_does_not_pin_each_package_once_is_refused(text):
    with pytest.raises(ValueError, match=r"name==version|is not a version|twice"):
        Target.parse(text)


@pytest.mark.parametrize(
    ("text", "version", "matches"),
    [
        ("vllm<0.9.1", "0.9.1rc1", True),
        ("vllm<0.9.1", "0.9.1", False),
        ("vllm>0.4.4", "0.4.4.post3", True),
        ("vllm>0.4.4", "0.4.4+cu121", False),
        ("vllm<=0.4.4", "0.4.4.post1", False),
        ("vllm>=0.9.1", "0.9.1rc1", False),
        ("vllm>=0.9", "0.10.0rc1", True),
        ("vllm==0.4", "0.4.0+cpu", True),
        ("vllm==0.4.*", "0.4.2", True),
        ("vllm >= 0.7, < 0.9", "0.9", False),
        ("VLLM", "1", True),
        ("*", "1", True),
    ],
)
def test_ranges_follow_plain_version_order(text, version, matches):
    assert Range.parse(text).matches(versions(vllm=version)) is matches


def test_every_package_of_a_range_must_match_and_an_absent_one_is_open():
    both = Range.parse("vllm>=0.9 torch<2.6")
    assert both.matches(versions(vllm="0.9", torch="2.5"))
    assert both.excludes(versions(vllm="0.9", torch="2.6"))
    assert not both.matches(versions(vllm="0.9"))
    assert not both.excludes(versions(vllm="0.9"))


@pytest.mark.parametrize("text", ["", "0.9.1", "v0.9.1", "<0.9", "vllm=0.9", "vllm>=0.7 <0.9", "vllm 0.9"])
def test_a_range_that_could_never_match_is_refused(text):
    with pytest.raises(ValueError, match="not a range of versions"):
        Range.parse(text)
