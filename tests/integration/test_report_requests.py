"""What a run's page shows of requests that were really sent from files."""

from tests.support.scenarios import SYMPTOM, scenario_text, serve, step, success


def test_a_body_is_shown_as_it_was_sent_unless_its_file_is_private(project):
    names = {"kept": "kept.json", "written": "written.json", "private": "secrets.json"}
    requests = (step(id=name, request="/v1/chat/completions", body=file) for name, file in names.items())
    write = step(id="write", run="sed -i s/before/pomegranate/ written.json")
    text = scenario_text(write, serve(), *requests, SYMPTOM, success("kept.status == 200"))
    words = {"kept.json": "quince", "written.json": "before", "secrets.json": "medlar"}
    files = {name: f'{{"model": "{word}"}}' for name, word in words.items()}
    assert project.run_text(text, files=files).verdicts == ["passed"]
    (page,) = project.results.glob("site/cells/*.html")
    sent = page.read_text(encoding="utf-8").partition('id="requests"')[2]
    assert [word in sent for word in ("quince", "pomegranate", "medlar")] == [True, True, False]
