"""Have a small model made by transformers, in a pinned environment."""

import dataclasses
import datetime
import json
import math
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness import emulator
from harness.environment.locks import Locks
from harness.environment.models.families import family_of
from harness.environment.models.vocabulary import Vocabulary
from harness.environment.recipes import Recipes
from harness.environment.request import LockRequest
from harness.environment.venvs import Venvs
from harness.errors import SetupError
from harness.scenario.format import Environment
from harness.scenario.versions import Target

# Those of vllm 0.35.0, so that the two environments share their files. After a change, run docs/models.py.
PINS = "transformers==5.25.1 torch==2.14.0 torchvision==0.29.2 numpy==2.3.5"
_AS_OF = datetime.date(2026, 12, 8)

Ask = Callable[[dict[str, Any]], dict[str, Any]]


def lock_request() -> LockRequest:
    request = LockRequest.make(Target.parse(PINS), "cpu", Environment(python="3.11"), Recipes())
    return dataclasses.replace(request, as_of=_AS_OF, leave_out=("triton",))


@dataclass(frozen=True)
class Blueprint:
    """All that decides a made model's files."""

    model_type: str
    config: dict[str, Any] | None = None
    head: str | None = None
    devices: int = 1
    says: Sequence[str] = ()
    tokenizer: Path | None = None
    """The folder of the real one."""
    pooling: Mapping[str, Any] = field(default_factory=dict)
    """The real model's files that say how it embeds."""
    tokens_of: str = ""
    """The model_type whose special tokens it has, if that is another."""


@dataclass
class Workshop:
    locks: Locks
    venvs: Venvs
    _running: list[Ask] = field(default_factory=list)

    @contextmanager
    def running(self) -> Iterator[Ask]:
        """Start the maker. Models that are made within this context share it, which saves importing torch."""
        if self._running:
            yield self._running[0]
            return
        lock = self.locks.get(lock_request())
        lock = dataclasses.replace(lock, withheld=self.venvs.recipes.withheld(lock.versions))
        with ExitStack() as stack:
            venv = stack.enter_context(self.venvs.open(lock))
            log = stack.enter_context(tempfile.TemporaryFile())
            variables = {
                **{name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH") if name in os.environ},
                "HOME": stack.enter_context(tempfile.TemporaryDirectory()),
                "PYTHONPATH": str(Path(__file__).parent),
                "PYTHONPYCACHEPREFIX": str(venv.bytecode),
                "PYTHONUTF8": "1",
                "HF_HUB_OFFLINE": "1",
                "OMP_NUM_THREADS": "1",
                # NVIDIA's libraries are withheld, so torch needs the emulator's hollow ones.
                "REPRO_EMULATOR_LIBRARIES": str(emulator.RUNTIME),
                "REPRO_EMULATOR_TOOLKIT": str(emulator.toolkit()),
            }
            command = [str(venv.python), "-P", "-m", "maker"]
            pipe = subprocess.PIPE
            process = subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=log, env=variables, start_new_session=True
            )
            stack.enter_context(suppress(BrokenPipeError))
            stack.enter_context(process)

            def ask(order: dict[str, Any]) -> dict[str, Any]:
                assert process.stdin and process.stdout
                with suppress(BrokenPipeError):
                    process.stdin.write(json.dumps(order).encode() + b"\n")
                    process.stdin.flush()
                if line := process.stdout.readline():
                    return dict(json.loads(line))
                log.seek(0)
                said = log.read()[-600:].decode(errors="replace")
                raise SetupError(f"The maker of models ended with {process.wait()}. Run again.\n{said}")

            self._running.append(ask)
            stack.callback(self._running.clear)
            yield ask

    def make(self, blueprint: Blueprint, folder: Path) -> None:
        """Raises ValueError with the reason if this model cannot be made."""
        from harness.environment.models import weights  # numpy is slow to import.
        from harness.environment.models.checkpoint import Checkpoint

        family, speech = map(family_of, (blueprint.model_type, blueprint.tokens_of or blueprint.model_type))
        if real := blueprint.tokenizer:
            shutil.copytree(
                real, folder, ignore=shutil.ignore_patterns("config.json", "quant*", "modules.json", "1_*")
            )
        folder.mkdir(exist_ok=True)
        vocabulary = Vocabulary.read(real) if real else Vocabulary.of_family(speech)
        said = vocabulary.add_said(blueprint.says) if blueprint.says else []
        vocabulary.write(folder)
        published = dict(family.published)
        if blueprint.config is None and family.mtp is None:
            published["without"] = [*published.get("without", ()), *weights.MTP_KEYS]
        rows = max(vocabulary.size, family.token_count)
        order: dict[str, Any] = {
            "folder": str(folder),
            "model_type": blueprint.model_type,
            "config": blueprint.config,
            "published": published,
            "token_ids": {}
            if real
            else {role: vocabulary.added[token] for role, token in speech.roles.items()},
            "vocabulary": rows + -rows % math.lcm(64, blueprint.devices),
            "devices": blueprint.devices,
            "head": blueprint.head,
            "untie": bool(said),
            "processor": family.processor,
            "sizes": family.sizes,
            "size_factors": family.size_factors,
        }
        with self.running() as ask:
            if failure := ask(order).get("failure"):
                raise ValueError(f"transformers fails on its shrunk config, with {failure}")
        checkpoint = Checkpoint.read(folder)
        weights.restore_names(checkpoint, family.renamed)
        if blueprint.head is None:
            weights.add_prediction_layers(checkpoint, family.mtp)
        elif blueprint.head == "embed":
            weights.add_pooling(checkpoint, blueprint.pooling)
        if said:
            weights.make_it_say(checkpoint, said, vocabulary.end)
        else:
            weights.seed(
                checkpoint, vocabulary.not_plain_text().union(range(vocabulary.size, order["vocabulary"]))
            )
        if family.transposed:
            weights.transpose(checkpoint, family.transposed)
        weights.scale(checkpoint, family.scaled)
        checkpoint.cast()
        checkpoint.write(folder)
