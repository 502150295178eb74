"""`compare_command()` reaches the cell, and a server's failure stays the server's."""

from tests.support.scenarios import expecting, scenario_text, serve, step, success, table

MODEL = table("variants.default", model="tiny:llama")
COMPARE = step(id="compared", run="{{ compare_command() }}", result="comparison.json", helper=True)


def test_a_refused_request_has_a_status_and_no_difference(project):
    check = success("compared.json.difference < 0.1")
    server = step(id="server", serve="python -m http.server --bind 127.0.0.1 {{ port }}", ready="/")
    text = scenario_text(MODEL, server, COMPARE, check) + expecting("other-failure")

    cell = project.run_each({"refused": text})["refused"]

    assert cell["verdict"] == "other-failure"
    assert '"status": 404' in cell.evidence["steps"]["compared"]["result"]


def test_it_needs_a_model_and_a_server(project):
    for parts, hint in (((serve(), COMPARE), "needs a model"), ((MODEL, COMPARE), "Put a `serve` step")):
        finished = project.repro("check", project.scenario("bad", scenario_text(*parts, success("true"))))
        assert (finished.code, hint in finished.out + finished.err) == (2, True)
