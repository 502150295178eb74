"""Drop the tokens and keys that reporters paste by mistake."""

import re

MASK = "REDACTED"
SECRET_NAME = re.compile(r"(?i)(?:^|[-_])(?:token|secret|password|passwd|(?:api|access|secret)[-_]?key|key)$")

_BY_SHAPE = re.compile(
    r"""(?<![A-Za-z0-9])(?:
      hf_[A-Za-z0-9]{16,}+(?!_) | gh[pousr]_[A-Za-z0-9]{20,}+ | github_pat_\w{20,}+ | glpat-[\w-]{20,}+
    | sk-[\w-]{12,}+ | (?:AKIA|ASIA)[A-Z0-9]{16} | AIza[\w-]{30,}+ | xox[abpr]-[\w-]{10,}+
    | eyJ[\w-]{10,2000}+\.[\w-]{10,}+\.[\w-]++
    )""",
    re.VERBOSE | re.ASCII,
)
_VALUE = r"""(?P<value>(?<=")[^"\n]{1,4000}+(?=")|(?<=')[^'\n]{1,4000}+(?=')|[^\s"'`,;()\[\]{}\\]++)"""
_BY_PLACE = [
    re.compile(before + _VALUE, re.ASCII)
    for before in (
        r"""\b(?:Bearer|Authorization: (?:Basic|[Tt]oken)) """,
        r"""--(?:[a-z]{1,12}[-_])?(?:api[-_]key|token|password)"""
        r"""(?:=|["']?,? {1,8}|["']?\n {0,40}- )["']?(?![-"'])""",
        r"""(?:TOKEN|SECRET|PASSWORD|PASSWD|_KEY|APIKEY)["']?\]? {0,8}[=:] {0,8}["']?""",
        r"""(?:TOKEN|SECRET|PASSWORD|_KEY)["']?\n {0,40}value: ["']?""",
        r"""(?i:api[-_]?key|(?:hf|access|auth)_token|password|secret|\btoken(?==))["']? ?[=:] ?\[?["']""",
        r"""(?i:api-key: |[?&](?:token|key|api_key|sig|signature|x-amz-signature)=)""",
    )
]
_USER_INFO = re.compile(r"(?<=://)[^\s/\"'\\]{1,4096}(?=@)")
_NO_SECRET = re.compile(r"\$.*|os\..*|None|null|EMPTY|True|False")
_SHORTEST_ELSEWHERE = 8
_MOST_ELSEWHERE = 50


def drop_secrets(text: str) -> str:
    values: set[str] = set()

    def mask(found: re.Match[str]) -> str:
        if _NO_SECRET.fullmatch(found["value"]):
            return found[0]
        values.add(found["value"])
        return found[0].removesuffix(found["value"]) + MASK

    text = _USER_INFO.sub(MASK, _BY_SHAPE.sub(MASK, text))
    for place in _BY_PLACE:
        text = place.sub(mask, text)
    # A key that a command gives is often echoed in the log. An ordinary word is no key.
    echoed = sorted(value for value in values if len(value) >= _SHORTEST_ELSEWHERE and not value.isalpha())
    for value in echoed[:_MOST_ELSEWHERE]:
        text = text.replace(value, MASK)
    return text
