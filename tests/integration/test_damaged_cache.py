"""A damaged cache is repaired, and gives no verdict."""

from pathlib import Path

import pytest

from tests.support.scenarios import scenario_text, step, success, table

COMMAND = (
    "python -c 'import engine, parts.one; assert parts.one.WORD == \"sound\"' "
    "&& grep -q sound {{ source('engine') }}/notes.txt "
    "&& python -m json.tool {{ model }}/config.json"
)


def scenario(command, release="engine==1"):
    return scenario_text(
        table("versions", reported=release),
        table("variants.only", model="tiny:llama"),
        step(id="script", run=command),
        table("symptom", when=["script.exit_code != 0"]),
        success("script.exit_code == 0"),
    )


def cut(file):
    with file.open("r+b") as stream:  # In place, so that every hard link to it is cut too.
        stream.truncate(max(file.stat().st_size - 9, 1))


def lose_with_manifest(file):
    """As in an environment that an older release built."""
    file.unlink()
    (file.parents[5] / "manifest.json").unlink()


def overwrite(file):
    file.write_bytes(file.read_bytes().replace(b"sound", b"wrong"))


@pytest.fixture(scope="module")
def warm(module_project):
    files = {"parts/__init__.py": "", "parts/one.py": 'WORD = "sound"\n'}
    module_project.index.publish("engine==1", files=files, sdist={"notes.txt": "it is sound"})
    assert module_project.run_text(scenario(COMMAND)).verdicts == ["passed"]
    return module_project


@pytest.mark.parametrize(
    "damages",
    [
        {
            "environments/*/bytecode/**/parts/one.*.pyc": cut,
            "sources/*/tree/notes.txt": Path.unlink,
            "models/*/llama/config.json": cut,
        },
        {"environments/*/venv/lib/*/site-packages/parts/one.py": lose_with_manifest},
        {"environments/*/venv/lib/*/site-packages/parts/one.py": overwrite},
    ],
    ids=["bytecode, source and model", "missing", "changed"],
)
def test_damage_is_repaired_and_the_cell_runs_again(warm, damages):
    files = [next(warm.cache.glob(pattern)) for pattern in damages]
    for file, damage in zip(files, damages.values(), strict=True):
        damage(file)
    cell = warm.run_text(scenario(COMMAND)).cell
    assert (cell["verdict"], len(cell.result["attempts"])) == ("passed", 1)
    (note,) = (note for note in cell.result["notes"] if "The cache was damaged" in note)
    assert all(file.name in note for file in files)


def test_a_failure_on_a_sound_cache_stands_and_damage_that_returns_is_an_error(warm):
    cuts = "python -c 'import engine'; find $PYTHONPYCACHEPREFIX -name 'engine.*.pyc' | xargs truncate -s 30"
    cells = warm.run_each({"1-fails": scenario("false"), "2-cuts": scenario(f"{cuts}; false")})
    assert [cell["verdict"] for cell in cells.values()] == ["reproduced", "error"]
    assert not any("damaged" in note for note in cells["1-fails"].result["notes"])
    assert "damaged again" in cells["2-cuts"]["reason"]


def test_a_new_environment_does_not_inherit_damage_from_the_package_cache(warm):
    warm.index.publish("other==1")
    for file in warm.cache.glob("packages/archive-*/*/parts/one.py"):
        file.unlink()
    outcome = warm.run_text(scenario(COMMAND), "--at", "engine==1 other==1")
    assert outcome.verdicts == ["passed"]
