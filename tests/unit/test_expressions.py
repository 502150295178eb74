import itertools
import re

import jinja2
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.scenario.expressions.data import MISSING, UNKNOWN, ExpressionError
from harness.scenario.expressions.expression import Expression, Outcome

NAMES = {
    "chat": {
        "status": 200,
        "text": " Apple pie ",
        "json": {"choices": [{"text": "pear", "logprobs": None}], "items": 3, "empty": []},
    },
    "dead": {"status": None, "json": None},
    "stream": {
        "events": [
            {"choices": [{"delta": {"role": "assistant"}}]},
            {"choices": [{"delta": {"content": "a"}}]},
            {"choices": [{"delta": {"content": "b"}}]},
            {"choices": [], "usage": {"tokens": 2}},
        ]
    },
    "rows": [{"n": 2, "name": "b"}, {"n": 1, "name": "B"}],
    "ragged": [{"n": 2}, {}],
    "unreached": UNKNOWN,
    "skipped": MISSING,
    "installed": lambda specifier: specifier == "vllm>=0.9",
}


def holds(source):
    return Expression(source).evaluate(NAMES).holds


@pytest.mark.parametrize(
    "source",
    [
        "chat.status == 200",
        "200 <= chat['status'] < 300",
        "chat.json.choices[0].text",
        "chat.json.choices[-1].text[:2] == 'pe'",
        "chat.json.items == 3",
        "chat.json.keys is undefined",
        "chat.json.choices[0].logprobs is none",
        "chat.json.choices[0].logprobs is defined",
        "chat.json.choices[0].logprobs | default(1) is none",
        "chat.json.choices[0].logprobs | default(1, true) == 1",
        "chat.json.choices[1] is not defined",
        "chat.json.usage | default(7) == 7",
        "dead.status != 200",
        "skipped is undefined",
        "chat.text.strip().lower().split() == ['apple', 'pie']",
        "chat.text.strip().startswith(('Pear', 'Apple'))",
        r"chat.text is search('p\w+e')",
        "chat.text is not match('Apple')",
        "chat.text is search('APPLE', ignorecase=true)",
        "stream.events | map(attribute='choices.0.delta.content') | join == 'ab'",
        "stream.events | selectattr('usage', 'defined') | length == 1",
        "ragged | map(attribute='n', default=0) == [2, 0]",
        "rows | map(attribute='name') | unique | length == 2",
        "rows | unique(false, 'name') | length == 1",
        "[[1], [1], {'a': [2]}, {'a': [2]}] | unique | length == 2",
        "not (rows | selectattr('n', '>', 5))",
        "chat.json.empty | first is undefined",
        "'x' | int(7) == 7",
        "{'b': '<', 'a': none} | tojson == '{\"b\": \"<\", \"a\": null}'",
        "installed('vllm>=0.9') and not installed('vllm<0.9')",
    ],
)
def test_holds_and_its_negation_does_not(source):
    assert holds(source) is True
    assert holds(f"not ({source})") is False


@pytest.mark.parametrize(
    "source",
    [
        "unreached",
        "unreached is defined",
        "unreached | default(1)",
        "unreached.status is undefined",
        "skipped",
        "skipped.status is undefined",
        "typo is undefined",
        "chat.json.usage.tokens is undefined",
        "chat.json.usage.tokens | default(0) == 0",
        "dead.json.error is undefined",
        "chat.text.error is undefined",
        "chat.json.choices.text is undefined",
        "chat.json[0] is undefined",
        "chat.text.__class__",
        "dead.status < 500",
        "'error' not in dead.json",
        "1 / 0",
        "(-1) ** 0.5",
        "dead.json | select",
        "dead.json | map(attribute='x')",
        "chat.json | map(attribute='x')",
        "dead.json | trim",
        "dead.json | string",
        "dead.json ~ ''",
        "[none] | join",
        "dead.status | int < 500",
        "chat.text | float < 1",
        "dead.json is search('None')",
        "rows.count(1)",
        "installed",
        "installed()",
        "chat()",
        "ragged | selectattr('n')",
        "ragged | rejectattr('n', 'eq', 2)",
        "ragged | selectattr('a.b', 'undefined')",
        "ragged | sum(attribute='n')",
        "ragged | join(',', attribute='n')",
        "ragged | sort(attribute='n')",
        "ragged | min(attribute='n')",
        "ragged | max(attribute='n')",
        "ragged | unique(attribute='n')",
        "[[], [1]] | map('first')",
        "[] | first != 1",
        "[] | last != 1",
        "[] | min != 1",
        "[] | max != 1",
        "(chat.absent or 5) > 3",
        "(chat.absent and 0) == 0",
        "'a' * 10 ** 10",
        "[[0] * 10000] * 10000",
        "9 ** (9 ** 9)",
        "2 ** 4000 * 2 ** 4000",
        "'%999999999d' % 1",
        "'%999999999d' | format(1)",
    ],
)
def test_unknown_and_so_is_its_negation(source):
    outcome = Expression(source).evaluate(NAMES)
    assert outcome.holds is None
    assert outcome.problem
    assert holds(f"not ({source})") is None
    with pytest.raises(ExpressionError):
        Expression(source).value(NAMES)


@pytest.mark.parametrize("gap", ["chat.absent", "chat.absent.deeper", "skipped", "unreached"])
@pytest.mark.parametrize(
    "use",
    [
        *("@ == 1", "@ != 1", "@ == @", "1 not in @", "@ not in [1]", "@ is none", "@ is not string"),
        *("[@]", "{'a': @}", "@ ~ 'x'", "@ + 1", "-@", "@[1:]", "rows[@]", "@.strip()", "1 if @ else 1"),
        *("@ | length", "@ | list", "@ | int(0)", "@ | tojson", "@ | select", "rows | select('ne', @)"),
        "installed(@)",
    ],
)
def test_missing_data_never_gives_an_answer(use, gap):
    assert holds(use.replace("@", gap)) is None


@pytest.mark.parametrize(("a", "b"), list(itertools.product([False, None, True], repeat=2)))
def test_connectives_follow_kleene(a, b):
    spelling = {False: "false", None: "unreached", True: "true"}
    rank = [False, None, True].index
    assert holds(f"{spelling[a]} and {spelling[b]}") is min(a, b, key=rank)
    assert holds(f"{spelling[a]} or {spelling[b]}") is max(a, b, key=rank)


def test_only_the_branch_taken_and_the_decisive_link_count():
    assert holds("true if chat.status else unreached") is True
    assert holds("unreached < 2 < 1") is False
    assert holds("unreached < 1 < 2") is None


@pytest.mark.parametrize(
    "source",
    [
        *("7 // 2 + 7 % 2 - 2 ** 3 * 1.5 / +2", "'ab' * 2 ~ 1", "0 or 'x'", "1 and []", "[1, 2, 3][::-2]"),
        *("rows | sort(attribute='n') | first", "rows | max(attribute='n')", "rows | min(attribute='n')"),
        *("rows | sum(attribute='n')", "rows | join('-', attribute='name')", "[[1], [2]] | sum(start=[])"),
        *("[1, 2, 3] | reject('odd') | list", "[0, 1] | select | list", "['1', '2.5'] | map('int') | list"),
        *("rows | rejectattr('n', 'in', [1]) | list", "rows | reverse | list", "rows | last"),
        *("2.567 | round(1, 'floor')", "-2 | abs", "'1e3' | float", "'ff' | int(base=16)"),
        *("'%s=%03d' | format('a', 7)", "' aB ' | trim | capitalize | replace('b', 'c') | upper"),
        *("'a b, c' | wordcount", "{'a': 1} | items | map('list') | list", "9 is divisibleby 3"),
    ],
)
def test_agrees_with_jinja_where_nothing_is_missing(source):
    assert Expression(source).value(NAMES) == jinja2.Environment().compile_expression(source)(**NAMES)


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("ab"), inner),
    max_leaves=6,
)
PROBES = [
    Expression(source)
    for source in (
        *("x.a[0].b > y", "x[y]", "x[y:]", "x in y", "x * y", "x ** y", "x % y", "{x: y}", "x.split(y)"),
        *("x | sort", "x | sum", "x | unique", "x | int", "x | round(y)", "x | join(y)", "x | format(y)"),
        *("x | map(y)", "x | select(y)", "x | map(attribute=y)", "x | selectattr(y)", "x is search(y)"),
    )
]


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(JSON, JSON)
def test_any_shape_of_data_gives_an_outcome(x, y):
    for probe in PROBES:
        outcome = probe.evaluate({"x": x, "y": y})
        assert (outcome.holds is None) == (outcome.problem is not None)


def test_outcome_lists_what_was_read():
    outcome = Expression("chat.json.choices[0].text == 'pear' and chat.json.usage.tokens > 1").evaluate(NAMES)
    assert outcome == Outcome(
        holds=None,
        seen=(("chat.json.choices[0].text", "'pear'"), ("chat.json.usage.tokens", "missing")),
        problem="chat.json.usage is missing",
    )


def test_a_large_log_is_shown_briefly():
    outcome = Expression("'end' in server.log").evaluate({"server": {"log": "x" * 5_000_000 + "end"}})
    assert outcome.holds is True
    assert len(outcome.seen[0][1]) < 100


def test_references():
    expression = Expression(
        "chat.json.id == other['id'] and rows[i].n and flags.split(sep) and installed('a')"
    )
    assert expression.references == {
        *(("chat", "json"), ("other", "id"), ("rows", None), ("i", None)),
        *(("flags", None), ("sep", None), ("installed", None)),
    }


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (" ", "empty"),
        ("a ==", "unexpected"),
        ("a b", "unexpected 'b'"),
        ("a }} b", "unexpected '}}'"),
        ("{{ a }}", "without {{ }}"),
        ("a | lenght", "did you mean 'length'"),
        ("a is defnied", "did you mean 'defined'"),
        ("a.startwith('x')", "did you mean 'startswith'"),
        ("a | map('lowr')", "did you mean 'lower'"),
        ("a | selectattr('b', 'equalsto', 1)", "did you mean 'equalto'"),
        ("a | map(atribute='b')", "attribute"),
        ("a | select(attribute='b')", "takes no argument"),
        ("a | length(1)", "too many"),
        ("a.get('b')", "JSON data has no method"),
        ("a.format(1)", "unknown method"),
        ("a | attr('b')", "unknown filter"),
        ("a[0]()", "can be called"),
        ("a[1:, 2]", "slice"),
        ("f(*a)", "not supported"),
        ("a is search('(')", "bad regular expression"),
        (r"a is search('\bword')", "word boundary"),
        ("a" + " + a" * 200, "too deeply"),
    ],
)
def test_mistakes_are_found_without_data(source, message):
    with pytest.raises(ExpressionError, match=re.escape(message)):
        Expression(source)


def test_value_names_the_nearest_name_even_in_a_branch_not_taken():
    with pytest.raises(ExpressionError, match="did you mean 'chat'"):
        Expression("1 if true else chta").value(NAMES)


def test_a_functions_own_error_passes_through():
    def installed(specifier):
        raise ExpressionError(f"bad specifier {specifier}")

    with pytest.raises(ExpressionError, match="bad specifier x"):
        Expression("installed('x') or true").evaluate({"installed": installed})
