"""Write the tables of models: `python docs/models.py lists` and `python docs/models.py table`.

`lists` writes the types that the pinned transformers has, and the published names that vLLM's tests list.
`table` makes every architecture that vLLM and transformers share, and writes docs/architectures.md.
"""

import argparse
import ast
import json
import re
import shutil
import tempfile
import textwrap
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import Any

from packaging.version import Version

import harness
from harness.environment.models import families
from harness.environment.models.spelling import parse
from harness.environment.models.workshop import PINS
from harness.errors import SetupError
from harness.files import digest_files
from harness.run.services import Services

ROOT = Path(__file__).parents[1]
RELEASE = "0.35.0"
COMPARISON = ROOT / "tests/engines/models"
SUFFIXES = {"Embedding": "+embed", "Classification": "+classify"}
# vLLM has sparse attention for no older device, and there its kernels for these fp8 schemes have no stand-in.
NEEDS_HOPPER = re.compile("tiny:(deepseek_v(32|4)|glm_moe_dsa|glm5_next|hy_v4(_vl)?|.*scheme=fp8.*)")
QUANTISED = (
    *("qwen3+awq", "qwen3_moe+awq", "qwen3+gptq", "qwen3+gptq:bits=8", "qwen3+gptq:group=32"),
    *("qwen3_moe+gptq", "qwen3+fp8", "qwen3+fp8:activations=static", "deepseek_v3+fp8:scales=block"),
    *(f"qwen3+compressed-tensors:scheme={name}" for name in ("w4a16", "w8a16", "w8a8", "fp8", "fp8-block")),
    *("qwen3_vl+awq", "qwen3_next+fp8:scales=block", "gpt_oss+mxfp4"),
)
BATCH = 20
TOLERANCE = 0.1
TRANSFORMERS = PINS.split()[0].replace("==", " ")

Outcome = dict[str, Any]
Types = dict[str, dict[str, Any]]


def tables_in(file: Path) -> Iterator[tuple[str, str, ast.expr]]:
    """The table, the key and the value of each entry of a module's dictionaries."""
    for node in ast.parse(file.read_bytes()).body:
        if isinstance(node, ast.Assign) and isinstance(node.value, ast.Dict):
            for key, value in zip(node.value.keys, node.value.values, strict=True):
                if isinstance(key, ast.Constant):
                    yield ast.unparse(node.targets[0]), str(key.value), value


def type_of(architecture: str, types: Types) -> str | None:
    """Several types may share a class, whose name is nearest to its own."""
    fitting = [
        name for name, facts in types.items() if architecture.lower() in map(str.lower, facts["classes"])
    ]
    stem = re.sub("For.*|Model$|LMHead", "", architecture).lower()

    def rank(name: str) -> tuple[bool, bool]:
        is_wrapper = types[name]["parts"] and architecture.endswith("CausalLM")
        return re.sub("_text$|[_-]", "", name) != stem.replace("_", ""), is_wrapper

    return min(fitting, key=rank).removesuffix("_thinker") if fitting else None


def write_lists(types: Types, tree: Path) -> None:
    lines = [f"{name}{' parts' * facts['parts']}" for name, facts in sorted(types.items())]
    head = f"# Written by docs/models.py: each model_type of {TRANSFORMERS}, and whether it has parts."
    families.TYPES_FILE.write_text("\n".join([head, *lines, ""]))
    names: dict[object, str] = {}
    for table, architecture, value in tables_in(tree / "tests/models/registry.py"):
        if (model_type := type_of(architecture, types)) and "SPECULATIVE" not in table:
            texts = (node.value for node in ast.walk(value) if isinstance(node, ast.Constant))
            for name in (text for text in texts if re.fullmatch(r"[\w.-]+/[\w.-]+", str(text))):
                is_better = name not in names or types[model_type]["parts"]
                if is_better and not re.search("(?i)tiny-random|testing/|^vllm/", str(name)):
                    names[name] = model_type
    head = f"# Written by docs/models.py: the example models that vllm {RELEASE} lists, each with its type."
    families.NAMES_FILE.write_text(
        "\n".join([head, *(line for line in sorted(f"{name} {kind}" for name, kind in names.items())), ""])
    )


def architectures(types: Types, tree: Path) -> dict[str, tuple[str, str]]:
    """Each with its kind and its spelling."""
    found: dict[str, tuple[str, str]] = {}
    for table, name, _ in tables_in(tree / "vllm/model_executor/models/registry.py"):
        if (model_type := type_of(name, types)) and not re.search("PREVIOUSLY|OOT", table):
            if re.search("EMBEDDING|CLASSIFICATION|INTERACTION|SPECULATIVE", table):
                kind = "Classification" if "Classification" in name else "Embedding"
            else:
                kind = (
                    "Text" if not types[model_type]["parts"] and "MULTIMODAL" not in table else "Multimodal"
                )
            if name not in found or kind == "Text":
                found[name] = kind, f"tiny:{model_type}{SUFFIXES.get(kind, '')}"
    return found


def ask_engine(sources: list[str], profile: str, results: Path) -> dict[str, Outcome]:
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name, "models")).mkdir()
        shutil.copy(COMPARISON / "compare.py", folder)
        pairs = {
            source: (source, source.partition("+")[0] if parse(source).quantisation else source)
            for source in sources
        }
        keys = {model: f"m{at}" for at, model in enumerate(dict.fromkeys(chain(*pairs.values())))}
        models = ", ".join(f'{key} = "{model}"' for model, key in keys.items())
        arguments = " ".join(
            f"{source}=" + ":".join(f"{{{{ models.{keys[model]} }}}}" for model in pair)
            for source, pair in pairs.items()
        )
        (folder / "scenario.toml").write_text(
            f'format = 1\ntitle = "Models"\nversions.reported = "vllm=={RELEASE}"\n'
            f'success.when = ["job.exit_code == 0"]\n'
            f'[variants.emulated]\nhardware = {{ kind = "cuda", emulated = true, profile = "{profile}" }}\n'
            f"models = {{ {models} }}\n"
            f'[[steps]]\nid = "job"\nrun = "python compare.py {arguments}"\ntimeout = 3000\n'
        )
        (result,) = harness.reproduce(folder, results=results, confirm=False)
    log = Path(result.folder or results, "attempts/1/job.log").read_text()
    outcomes = [json.loads(line) for line in re.findall("OUTCOME (.*)", log)]
    if len(outcomes) < len(sources):
        raise SystemExit(f"The comparison did not finish: {result.reason}")
    return {outcome["name"]: outcome for outcome in outcomes}


def examine(sources: list[str], services: Services, work: Path) -> dict[str, Outcome]:
    """A model that has answered is asked again only if its files have changed."""
    outcomes: dict[str, Outcome] = {}
    waiting: dict[str, str] = {}
    (work / "outcomes").mkdir(parents=True, exist_ok=True)
    with services.workshop.running():
        for source in sources:
            try:
                with services.models.open(source, ROOT) as model:
                    files = digest_files(model.path, filter(Path.is_file, model.path.rglob("*")))
            except SetupError as error:
                outcomes[source] = {"unmade": re.sub(".*(config, with|be made:) ", "", str(error))}
                continue
            kept = work / "outcomes" / source
            outcomes[source] = json.loads(kept.read_bytes()) if kept.exists() else {}
            if outcomes[source].get("files") != files or "failure" in outcomes[source]:
                waiting[source] = files
    for profile in ("a100-small", "h100"):
        own = [source for source in waiting if bool(NEEDS_HOPPER.fullmatch(source)) == (profile == "h100")]
        for start in range(0, len(own), BATCH):
            for source, outcome in ask_engine(own[start : start + BATCH], profile, work).items():
                outcomes[source] = outcome | {"files": waiting[source]}
                (work / "outcomes" / source).write_text(json.dumps(outcomes[source]))
    return outcomes


def write_table(rows: dict[str, tuple[str, str]], outcomes: dict[str, Outcome]) -> None:
    (ROOT / "docs/architectures.md").write_text("\n".join(page(rows, outcomes)) + "\n")
    answering = {parse(source).base for source, outcome in outcomes.items() if outcome.get("answers")}
    head = f"# Written by docs/models.py: the types with which vllm {RELEASE} answers."
    families.CHECKED_FILE.write_text("\n".join([head, *sorted(answering), ""]))


def shortened(cause: str) -> str:
    """Without addresses, folders, and the marks that would end a table's cell."""
    return textwrap.shorten(re.sub(r"\w+://\S+|/\S+/|[`|]", "", cause), 110, placeholder=" ...")


def page(rows: dict[str, tuple[str, str]], outcomes: dict[str, Any]) -> Iterator[str]:
    yield "# Architectures\n"
    yield f"These architectures are both in the registry of vllm {RELEASE} and in {TRANSFORMERS}. Each"
    yield "was asked for by its type, and run eagerly on an emulated A100. Those with sparse attention or"
    yield "with fp8 activations ran on an emulated H100. [Models](models.md#how-they-are-checked) explains"
    yield "the column Difference. `python docs/models.py table` writes this page."
    for kind in ("Text", "Multimodal", *SUFFIXES, "Quantised"):
        own = {
            name: (source, outcomes[source]) for name, (each, source) in sorted(rows.items()) if each == kind
        }
        made = sum("unmade" not in outcome for _, outcome in own.values())
        answering = sum(bool(outcome.get("answers")) for _, outcome in own.values())
        agreeing = sum(outcome.get("difference", TOLERANCE) < TOLERANCE for _, outcome in own.values())
        yield f"\n## {kind}\n"
        yield f"Of {len(own)}, {made} are made, {answering} answer and {agreeing} agree with transformers.\n"
        yield (
            "| Architecture | Model | Made | Loads | Answers | Difference | What stops it |\n"
            + "|---" * 7
            + "|"
        )
        for name, (source, outcome) in own.items():
            states = ("unmade" not in outcome, outcome.get("loads"), outcome.get("answers"))
            cause = shortened(outcome.get("unmade") or outcome.get("failure") or "")
            cells = [name.partition("+")[0], f"`{source}`", *("yes" if state else "no" for state in states)]
            cells += [
                f"{outcome['difference']:.3f}" if "difference" in outcome else "",
                cause and f"`{cause}`",
            ]
            yield f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("lists", "table"))
    parser.add_argument("--work", type=Path, default=Path("reports/models"), help="for the table's results")
    options, services = parser.parse_args(), Services()
    with services.workshop.running() as ask:
        types = ask({"list": True})
    with ExitStack() as stack:
        tree = stack.enter_context(services.sources.open("vllm", Version(RELEASE))).tree
        if options.what == "lists":
            write_lists(types, tree)
        else:
            rows = architectures(types, tree) | {name: ("Quantised", f"tiny:{name}") for name in QUANTISED}
            sources = [*dict.fromkeys(source for _, source in rows.values())]
            write_table(rows, examine(sources, services, options.work))


if __name__ == "__main__":
    main()
