"""Drafts of reports, made and planned with no network."""

import tempfile
from pathlib import Path

from packaging.version import Version

from harness.intake.drafting.draft import make_draft, save_draft
from harness.intake.finding.findings import examine
from harness.intake.knowledge import load_knowledge
from harness.intake.lookups import Lookups
from harness.intake.reading import parse_report
from harness.loading import load_scenario
from harness.scenario.planning import Facts, make_plan

SERVER = "vllm 0.9.1 on an A100\nvllm serve meta-llama/Llama-3.1-8B"
REQUEST = """\ncurl localhost:8000/v1/completions -d '{"prompt": "Hi"}'"""
CRASH = (
    "\nTraceback (most recent call last):\n  File \"/x/vllm/a.py\", line 1, in pick\nKeyError: 'lost_weight'"
)


def facts():
    models = {"draft": "/d", "adapter": "/a", "second": "/s", "tokenizer": "/t"}
    packages = dict.fromkeys(("vllm", "sglang"), Version("1"))
    return Facts(lambda _: True, lambda name: f"/{name}", "/m", models, packages)


def draft(text, lookups=None):
    return make_draft(examine(parse_report(text), load_knowledge()), lookups or Lookups(), load_knowledge())


def scenario(text, lookups=None):
    with tempfile.TemporaryDirectory() as parent:
        return load_scenario(save_draft(draft(text, lookups), Path(parent)))


def steps(text, variant="reported"):
    return {step.id: step for step in make_plan(scenario(text), variant, facts()).steps}


def gaps(text, variant="emulated"):
    return " ".join(make_plan(scenario(text), variant, facts()).gaps)
