"""The import hooks, on modules made for the purpose."""

import ast
import gc
import os
import sys
from importlib import import_module
from importlib.machinery import SourceFileLoader
from importlib.util import find_spec, resolve_name
from pathlib import Path

import pytest

from harness.emulator.runtime import repro_emulator
from harness.emulator.runtime.repro_emulator.hooks import ImportHooks
from harness.emulator.runtime.repro_emulator.journal import EmulatorLacks

ACTIONS = """
def mark(module):
    module.marks = getattr(module, "marks", 0) + 1

def needs_an_old_layout(module):
    module.gone
"""


@pytest.fixture(autouse=True)
def private_imports(tmp_path, monkeypatch):
    (tmp_path / "toy_engine.py").write_text("value = 1")
    (tmp_path / "toy_actions.py").write_text(ACTIONS)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    monkeypatch.setattr(os, "environ", {})
    yield
    for name in [name for name in sys.modules if name.startswith("toy_")]:
        del sys.modules[name]


def hook(patched=(), replaced=(), only_beside=None, action="toy_actions:mark", unbuilt=()):
    patched, replaced, unbuilt = (dict.fromkeys(names, action) for names in (patched, replaced, unbuilt))
    ImportHooks("", patched, replaced, only_beside or {}, unbuilt).install()


def test_imports_put_off_a_full_collection_but_thaw_nothing_that_the_engine_froze():
    hook()
    gc.collect(1)
    find_spec("toy_engine")
    assert (gc.get_count()[2], gc.get_freeze_count()) == (0, 0)
    gc.freeze()
    try:
        gc.collect(1)
        find_spec("toy_engine")
        assert gc.get_freeze_count()
    finally:
        gc.unfreeze()


def test_a_patch_is_loaded_only_with_its_module_which_stays_real():
    hook(patched=["toy_engine"])
    assert find_spec("toy_engine") is not None
    assert "toy_actions" not in sys.modules
    engine = import_module("toy_engine")
    assert (engine.value, engine.marks) == (1, 1)
    assert isinstance(engine.__spec__.loader, SourceFileLoader)


def test_a_module_that_is_already_loaded_is_patched_at_once():
    engine = import_module("toy_engine")
    hook(patched=["toy_engine"])
    assert engine.marks == 1


def test_a_patch_does_not_make_a_module_exist():
    hook(patched=["toy_absent"])
    assert find_spec("toy_absent") is None


def test_a_replacement_hides_the_real_module_and_covers_those_below():
    hook(replaced=["toy_engine", "toy_engine.*"])
    assert import_module("toy_engine.deep.down").marks == 1
    assert not hasattr(sys.modules["toy_engine"], "value")


def test_a_replacement_can_depend_on_another_package():
    hook(replaced=["toy_a", "toy_b"], only_beside={"toy_a": "toy_engine", "toy_b": "toy_absent"})
    assert find_spec("toy_a") is not None
    assert find_spec("toy_b") is None


def test_an_absent_extension_is_supplied_only_in_a_build_from_source(tmp_path):
    hook(unbuilt=["toy_extension", "toy_engine"])
    assert find_spec("toy_extension") is None
    for name in ("toy_extension", "toy_engine"):
        (tmp_path / "repro_bindings" / name).mkdir(parents=True)
    assert import_module("toy_extension").marks == 1
    assert not hasattr(import_module("toy_engine"), "marks")


def test_a_patch_that_does_not_fit_the_release_is_a_lack():
    hook(patched=["toy_engine"], action="toy_actions:needs_an_old_layout")
    with pytest.raises(EmulatorLacks, match="this release of toy_engine"):
        import_module("toy_engine")


def test_installing_is_lazy_and_happens_once(monkeypatch):
    monkeypatch.setattr(repro_emulator, "_PATCHED", {})  # The loader would stay in this process.
    os.environ["REPRO_EMULATOR_KIND"] = "ascend"
    before = list(sys.meta_path)
    repro_emulator.install()
    once = list(sys.meta_path)
    repro_emulator.install()
    assert before != once == sys.meta_path
    assert "torch" not in sys.modules
    assert not {"TORCHDYNAMO_DISABLE", "PYTORCH_JIT", "TRITON_INTERPRET"} & set(os.environ)


def test_an_unknown_kind_is_refused():
    os.environ["REPRO_EMULATOR_KIND"] = "tpu"
    with pytest.raises(ValueError, match="cuda, ascend"):
        repro_emulator.install()


@pytest.mark.parametrize("kind", repro_emulator.KINDS)
def test_every_action_in_the_tables_exists(kind):
    table = import_module(f".{kind}", repro_emulator.__name__)
    for reference in (
        reference
        for actions in (repro_emulator._PATCHED, table.PATCHED, table.REPLACED, getattr(table, "UNBUILT", {}))
        for reference in actions.values()
    ):
        module, _, function = reference.partition(":")
        source = Path(find_spec(resolve_name(module, table.__name__)).origin).read_text()
        assert function in [getattr(node, "name", None) for node in ast.parse(source).body], reference
