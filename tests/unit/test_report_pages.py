"""What the pages of a cell and of a scenario hold."""

import pytest
from bs4 import BeautifulSoup

from harness.host import ImageFacts
from harness.judge.evidence import Response
from harness.progress import Progress
from harness.report.matrix import read_matrix
from harness.report.site import write_site
from tests.support.made_results import REAL, SCENARIO, TRACEBACK, MadeResults, add_showcase


@pytest.fixture
def made(tmp_path):
    return MadeResults(tmp_path)


def page(made, name=None):
    """By default, that of the newest run."""
    site = write_site([made.root], made.root / "site", Progress()).parent
    file = site / (name or read_matrix([made.root]).runs[-1].page)
    return BeautifulSoup(file.read_text(encoding="utf-8"), "html.parser")


def texts(soup, selector):
    return [" ".join(element.get_text(" ").split()) for element in soup.select(selector)]


def test_a_cell_page_gives_the_reason_and_then_the_matched_traceback(made):
    made.add(verdict="reproduced")
    soup = page(made)
    assert "no attribute 'decoding_config'" in soup.select_one("#reason").text
    assert soup.select_one("section pre").text == TRACEBACK
    assert texts(soup, "#checks tr")[1:] == [
        'symptom a traceback of "AttributeError" holds',
        "success chat.status == 200 chat.status is 500 does not hold",
    ]
    assert texts(soup, "#requests pre") == [
        '{"messages": [{"role": "user", "content": "Name a fruit."}]}',
        '{"content": "A pear."}',
    ]
    assert texts(soup, "#stand-ins li") == ["torch.cuda", "vllm._C.rms_norm"]
    assert soup.select_one("#logs pre").text == f"Started.\n{TRACEBACK}"


def test_the_timeline_places_each_step(made):
    made.add()
    bars = page(made).select(".timeline rect:not(.serving)")
    assert [(bar["x"], bar["width"]) for bar in bars] == [("0.31%", "93.44%"), ("93.75%", "4.69%")]


def test_the_machine_image_and_lock_are_named(made):
    made.add(**REAL, backend="docker", image=ImageFacts(name="ours", id="id1", base="cuda:12", base_id="id2"))
    soup = page(made)
    assert {"ours id1", "cuda:12 id2", "reported: 1 CUDA device (NVIDIA H100)"} < set(texts(soup, "dd"))
    assert "emulated" not in soup.text
    lock = made.root / "site" / "cells" / soup.select_one("#environment a")["href"]
    assert "torch==2.2.1 --hash=" in lock.read_text()


def test_a_skipped_run_is_not_put_down_to_its_rows_device(made):
    made.add("vllm==1", **REAL)
    made.add("vllm==2", "skipped", **REAL)
    assert "H100" not in page(made).text


def test_packages_are_compared_with_the_neighbours_and_the_run_before(made):
    made.add("vllm==1", packages={"torch": "1", "old": "1", "same": "1"})
    made.add("vllm==3", packages={"torch": "2", "same": "1"})
    made.add("vllm==2", packages={"torch": "1.5", "same": "1"})
    made.add("vllm==2", "reproduced", packages={"torch": "2", "same": "1"})
    soup = page(made)
    assert [texts(table, "tr")[1:] for table in soup.select("#packages table")] == [
        ["torch 1.5 2"],
        ["old 1 absent", "torch 1 2", "vllm 1 2"],
        ["vllm 3 2"],
    ]
    assert texts(soup, "#runs .verdict") == ["✓ passed"]


def test_the_attempt_that_gave_the_verdict_is_shown(made):
    made.add(verdict=["passed", "reproduced", "passed"])
    soup = page(made)
    assert texts(soup, "#attempts small") == ["2 passed, 1 reproduced; this page shows attempt 2"]
    assert TRACEBACK in soup.select_one("#logs pre").text


def test_one_failure_among_many_responses_is_shown(made):
    fine = [Response(status=200, text="fine")] * 500
    made.add(responses=[*fine, Response(status=None, timed_out=True), *fine])
    soup = page(made)
    assert texts(soup, "#requests summary") == ["chat : status 200 (1000), no answer, timed out (1)"]
    assert "Response 501 of 1001 no answer, timed out, 0 ms" in texts(soup, "#requests h3")


def test_a_huge_log_shows_its_ends_and_tracebacks_and_links_to_the_file(made):
    filler = "一行日志\n".encode() * 100_000
    log = b"FIRST\n" + filler + (TRACEBACK + "INFO next\n").encode() * 3 + filler + b"LAST\n"
    made.add(log=log)
    soup = page(made)
    start, traceback, end = (block.text for block in soup.select("#logs pre"))
    assert (start[:10], traceback.strip(), end[-10:]) == (
        "FIRST\n一行日志",
        TRACEBACK.strip(),
        "一行日志\nLAST\n",
    )
    assert texts(soup, "#logs h3")[1].startswith("Traceback at line 100002 and 2 more")
    assert len(str(soup)) < 100_000
    assert "\ufffd" not in soup.text
    assert (made.root / "site" / "cells" / soup.select_one("#logs a")["href"]).read_text(
        "utf-8-sig"
    ) == log.decode()


def test_a_huge_log_of_one_line_is_cut_too(made):
    made.add(log=b"a" * 3_000_000)
    assert [len(block.text) for block in page(made).select("#logs pre")] == [20_000, 40_000]


def test_a_scenario_page(made):
    add_showcase(made)
    soup = page(made, "scenarios/001-chat.html")
    assert soup.select_one(".subject a")["href"] == "https://example.org/issues/1"
    assert texts(soup, "#symptom dd") == ["AttributeError", "create_chat_completion"]
    assert texts(soup, "#history thead th")[1:] == ["2025 09-01", "2025 09-09", "2025 09-10"]
    assert "0.4.1 emulated CUDA ✕ ✕" in texts(soup, "#history tbody tr")
    assert "found at vllm==0.4.1" in texts(soup, "#bisections h3")[0]
    assert texts(soup, "#bisections td a") == ["vllm==0.4.0", "vllm==0.4.1", "vllm==0.4.2"]


def test_a_bisection_that_found_nothing_names_no_culprit(made):
    made.add(**REAL)
    doubts = {
        "reason": "Too few runs.",
        "warnings": ["Two boundaries."],
        "rate": 0.3,
        "candidates": ["a", "b"],
    }
    made.add_search(status="inconclusive", emulated=False, device_model="NVIDIA H100", **doubts)
    soup = page(made, "scenarios/001-chat.html")
    assert texts(soup, "#bisections h3") == ["The bug, over releases: inconclusive real NVIDIA H100"]
    reason, warning, facts = texts(soup, "#bisections p")
    assert (reason, warning) == ("Too few runs.", "Warning: Two boundaries.")
    assert facts.endswith("an estimated 30% of runs. Still possible: a, b.")


def test_only_measured_numbers_are_plotted(made):
    text = SCENARIO + "[variants.emulated.vars]\nlimits = { most = 3 }\n"
    others = [
        ("requests", "3"),
        ("limits.most", "3"),
        ("run.exit_code", "0"),
        ("a.text", "'12'"),
        ("a.b", "nan"),
    ]
    for version, value in (("1", "10"), ("2", "40.5")):
        made.add(f"vllm=={version}", seen=[("bench.json.rate", value), *others], scenario_text=text)
    soup = page(made, "scenarios/001-chat.html")
    assert texts(soup, "figcaption code") == ["bench.json.rate"]
    assert texts(soup, "figure tr")[1:] == ["1 10 passed", "2 40.5 passed"]
    low, high = soup.select("figure .mark")
    assert float(low["x"]) < float(high["x"])
    assert float(low["y"]) > float(high["y"])


def test_emulated_times_are_plotted_apart_and_never_as_a_devices_speed(made):
    made.add(seen=[("chat.seconds", "9.0")])
    made.add(seen=[("chat.seconds", "0.1")], **REAL)
    real, emulated = texts(page(made, "scenarios/001-chat.html"), "figcaption")
    assert real == "chat.seconds real NVIDIA H100 reported"
    assert "nothing about a device's speed" in emulated


@pytest.mark.parametrize("value", ["0", "-3", "1e-320", "1e+299", "9" * 400])
def test_any_number_keeps_within_the_plot(made, value):
    made.add("vllm==1", seen=[("a.b", value)])
    made.add("vllm==2", seen=[("a.b", "0")])
    heights = [float(mark["y"]) for mark in page(made, "scenarios/001-chat.html").select("figure .mark")]
    assert 0 < min(heights) <= max(heights) <= 164


def test_errors_alone_are_not_called_no_surprises(made):
    made.add(verdict="error")
    assert texts(page(made, "index.html"), "#summary h2") == ["No run has reached a verdict on an engine"]
