"""Copy the running harness's driver and judge into an exported folder, with the libraries that they import.

What they need is found by following imports, so that no list of it has to be kept.
"""

import ast
import importlib.metadata
import importlib.util
import re
import shutil
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from harness import locations
from harness.errors import SetupError
from harness.export import launcher

_ROOTS = ("harness.export.replay", "harness.driver.__main__", "harness.driver.main")
# The scenario's format imports these. What their functions import is for finding devices and planning,
# which is over once a cell is exported.
_NOT_CALLED = ("harness.emulator", "harness.sandbox.devices", "harness.scenario.launch")
_LICENCE = re.compile(r"LICEN[CS]E|COPYING|NOTICE|AUTHORS")


def carry_judge(folder: Path) -> None:
    needs = _Needs()
    for module in _ROOTS:
        needs.add(module)
    for file in needs.files:
        (copy := folder / file.relative_to(locations.PACKAGE.parent)).parent.mkdir(
            parents=True, exist_ok=True
        )
        shutil.copyfile(file, copy)
    (folder / "harness/__init__.py").touch()  # The real one's API would bring everything along.
    shutil.copyfile(launcher.__file__, folder / "launcher.py")
    pins = _copy_libraries(needs.libraries, folder / launcher.LIBRARIES)
    (folder / "requirements.txt").write_text("".join(f"{pin}\n" for pin in sorted(pins)), encoding="utf-8")


class _Needs:
    def __init__(self) -> None:
        self.files: set[Path] = set()
        self.libraries: set[str] = set()
        """By the name that they are imported under."""

    def add(self, module: str, names: Iterable[str] = ()) -> None:
        """Take what `from module import names` needs."""
        if (top := module.partition(".")[0]) != "harness":
            self.libraries |= {top} - sys.stdlib_module_names
            return
        if "." in module:
            self.add(module.rpartition(".")[0])
        for name in names:
            if _file_of(f"{module}.{name}"):
                self.add(f"{module}.{name}")
        if (file := _file_of(module)) is None or file in self.files or module == top:
            return
        tree = ast.parse(file.read_bytes())
        package = module if file.name == "__init__.py" else module.rpartition(".")[0]
        self.files.add(file)
        for node in _reached(tree, within_functions=not module.startswith(_NOT_CALLED)):
            if isinstance(node, ast.Import):
                for alias in node.names:
                    self.add(alias.name)
            elif isinstance(node, ast.ImportFrom):
                self.add(_source(node, package), [alias.name for alias in node.names])
            elif isinstance(node, ast.Constant) and isinstance(node.value, str):
                self._add_named(node.value, file.parent, package)

    def _add_named(self, text: str, folder: Path, package: str) -> None:
        """A string may name a file beside its module, or a module to start."""
        if re.fullmatch(r"harness(\.\w+)+", text) and _file_of(text):
            self.add(text)
        elif re.fullmatch(r"[\w-]{1,99}\.\w{1,9}", text) and (file := folder / text).is_file():
            if file.suffix == ".py":
                self.add(f"{package}.{file.stem}")
            else:
                self.files.add(file)


def _file_of(module: str) -> Path | None:
    path = locations.PACKAGE.joinpath(*module.split(".")[1:])
    return next((file for file in (path / "__init__.py", path.with_suffix(".py")) if file.is_file()), None)


def _source(node: ast.ImportFrom, package: str) -> str:
    return importlib.util.resolve_name("." * node.level + (node.module or ""), package)


def _reached(tree: ast.Module, *, within_functions: bool) -> Iterator[ast.AST]:
    pending: list[ast.AST] = [tree]
    while pending:
        yield (node := pending.pop())
        if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
            pending += node.orelse
        elif within_functions or not isinstance(node, ast.FunctionDef):
            pending += ast.iter_child_nodes(node)


def _copy_libraries(imported: set[str], folder: Path) -> list[str]:
    """Copy them as they are installed here, with their own requirements, and give their pins."""
    owners = importlib.metadata.packages_distributions()
    modules = defaultdict(set)
    for module, names in owners.items():
        for name in names:
            modules[canonicalize_name(name)].add(module)
    pending = [name for module in imported for name in owners.get(module, [module])]
    pins = {}
    while pending:
        if (name := canonicalize_name(pending.pop())) in pins:
            continue
        if not modules[name]:
            raise SetupError(
                f"The files of {name}, which the judge needs, cannot be found. Install it with pip."
            )
        distribution = importlib.metadata.distribution(name)
        pins[name] = f"{name}=={distribution.version}"
        for module in modules[name] - {"__pycache__"}:
            _copy_module(module, folder)
        for file in distribution.files or ():
            if len(file.parts) == 1 and file.suffix == ".so":  # mypyc puts a library beside its package.
                shutil.copy(str(file.locate()), folder)
        for file in (file for file in distribution.files or () if _LICENCE.match(file.name)):
            (copy := folder / "licences" / name / file.name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(str(file.locate()), copy)
        for requirement in map(Requirement, distribution.requires or ()):
            if requirement.marker is None or requirement.marker.evaluate({"extra": ""}):
                pending.append(requirement.name)
    return list(pins.values())


def _copy_module(module: str, folder: Path) -> None:
    """Without bytecode, which holds paths of this machine."""
    spec = importlib.util.find_spec(module) if module.isidentifier() else None
    if spec and spec.origin:
        folder.mkdir(parents=True, exist_ok=True)
        if spec.submodule_search_locations:
            ignore = shutil.ignore_patterns("__pycache__", "*.pyc", "*.pyi")
            shutil.copytree(Path(spec.origin).parent, folder / module, ignore=ignore, dirs_exist_ok=True)
        else:
            shutil.copy(spec.origin, folder)
