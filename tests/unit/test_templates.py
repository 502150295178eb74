import pytest

from harness.scenario.expressions.data import MISSING, ExpressionError
from harness.scenario.expressions.expression import render, render_text, template_references

NAMES = {"port": 8000, "ports": {"a": 1}, "flags": "{{ port }}", "extra": MISSING}


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("", ""),
        ("--port {{ port }}\r\n\n", "--port 8000\r\n\n"),
        (" {{ port }}", " 8000"),
        ("{{ port }}{{ ports.a }}", "80001"),
        ("{% raw %} {# no #} ${#x} }} it's", "{% raw %} {# no #} ${#x} }} it's"),
        ('{"a": {"b": {{ port }}}}', '{"a": {"b": 8000}}'),
        ("<{{ '}}' }}{{ \"\\\"}}\" }}{{ '{{' }}>", '<}}"}}{{>'),
        ("<{{ {'a': {'b': 2}}.a.b }}>", "<2>"),
        ("run {{ flags }}", "run {{ port }}"),
        ("run {{ '--eager' if port < 0 }}{{ extra | default('') }}", "run "),
    ],
)
def test_text(template, expected):
    assert render(template, NAMES) == expected
    assert render_text(template, NAMES) == expected


def test_a_lone_expression_keeps_its_type_at_any_depth():
    body = {
        "{{ port }}": ["{{ port }}", {"stop": "{{ none }}"}, 1.5],
        "ids": "{{[1] * 2}}",
        "f": "{{ flags }}",
    }
    assert render(body, NAMES) == {
        "{{ port }}": [8000, {"stop": None}, 1.5],
        "ids": [1, 1],
        "f": "{{ port }}",
    }


def test_render_text_always_gives_text():
    assert render_text("{{ port }}", NAMES) == "8000"


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{{ prot }}", "did you mean 'port'"),
        ("{{ prot | default(1) }}", "did you mean 'port'"),
        ("{{ ports.b }}", "ports.b is missing"),
        ("{{ extra }}", "extra is missing"),
        ("a {{ port }", "no closing"),
        ("{{ }}", "empty"),
    ],
)
def test_errors(template, message):
    with pytest.raises(ExpressionError, match=message):
        render(template, NAMES)


def test_references_are_collected_from_nested_values():
    value = {"a": ["{{ ports.a }} {{ port }}", 3], "{{ key }}": "{{ source('x') }}"}
    assert template_references(value) == {("ports", "a"), ("port", None), ("source", None)}
