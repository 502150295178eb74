"""A new environment starts with the bytecode that others have compiled from the very same files."""

from pathlib import Path

from harness.environment.installed_files import adopt_package_bytecode


def test_only_the_bytecode_of_shared_files_is_adopted(tmp_path):
    old, new = tmp_path / "old/packages", tmp_path / "new/packages"
    theirs, ours = (
        Path(f"{tmp_path}/{name}/bytecode{tmp_path}/{name}/packages/lib") for name in ("old", "new")
    )
    for folder in (old / "lib", new / "lib", theirs):
        folder.mkdir(parents=True)
    for name in ("shared", "equal", "gone"):
        (old / f"lib/{name}.py").write_text("value = 1")
        (theirs / f"{name}.cpython-311.pyc").write_text(name)
    (new / "lib/shared.py").hardlink_to(old / "lib/shared.py")
    (new / "lib/equal.py").write_text("value = 2")

    adopt_package_bytecode(tmp_path / "new/bytecode", new, tmp_path / "old/bytecode", old)

    assert [file.read_text() for file in ours.iterdir()] == ["shared"]
