"""Fetch a model into the user's own Hugging Face cache, and remember the revision that we got."""

import json
import os
import re
import shutil
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from urllib.parse import quote

from harness.errors import SetupError, explain_os_error
from harness.files import digest_value, disk_usage, hold, owned_folder, write_whole
from harness.progress import Progress, format_bytes

_OTHER_FRAMEWORKS = (".onnx", ".onnx_data", ".h5", ".msgpack", ".ot", ".tflite", ".mlmodel")
# By name, not by suffix: other pickles, such as a projector or a voice, have no copy and are needed.
_WEIGHTS = re.compile(r"(pytorch_)?(model|consolidated|adapter_model)([-.]\d[-\dof]*)?\.\w+|.*\.gguf")
_OTHER_PACKINGS = (".bin", ".pt", ".pth", ".gguf")
_UNUSED_FOLDERS = ("original", "onnx", "openvino", "coreml", "runs")


class HubBusyError(SetupError):
    """The Hub may well have the model, and answer another time."""


class HubUnreachableError(SetupError):
    """It gave no answer at all."""


def is_fetched(source: str, receipts: Path) -> bool:
    return _receipt(source, receipts).is_file()


def size_of(source: str) -> int:
    """The bytes that `fetch` would download into an empty cache."""
    try:
        sizes = _list(source, patience=10)[1]
    except Exception as error:
        kind = SetupError if _status(error) else HubUnreachableError
        raise kind(f"The model {source} cannot be fetched: {_explain(error)}") from None
    return sum(sizes[name] or 0 for name in wanted_files(list(sizes)))


def _receipt(source: str, receipts: Path) -> Path:
    return receipts / f"{quote(source, safe='')}.json"


def _list(source: str, patience: float = 60) -> tuple[str, dict[str, int | None]]:
    """The commit, and the size of each of its files."""
    import huggingface_hub

    repo, _, revision = source.partition("@")
    info = huggingface_hub.model_info(repo, revision=revision or None, files_metadata=True, timeout=patience)
    return str(info.sha), {file.rfilename: file.size for file in info.siblings or ()}


def fetch(source: str, receipts: Path, progress: Progress) -> Path:
    """Give the snapshot's folder, whose name is its commit. `source` is `org/name` or `org/name@revision`."""
    receipt = _receipt(source, receipts)
    earlier, sizes = None, {}
    with suppress(OSError, ValueError, KeyError):
        known = json.loads(receipt.read_bytes())
        earlier, sizes = Path(known["snapshot"]), known.get("sizes", {})
        if all(_is_whole(earlier / name, sizes.get(name)) for name in known["files"]):
            return earlier
    with progress.task(f"Downloading the model {source}"):
        snapshot, files = _download(source, progress)
    if snapshot == earlier and not all(_is_whole(snapshot / name, size) for name, size in sizes.items()):
        raise SetupError(
            f"A file in {snapshot} is damaged, and the Hub cannot be reached. Check the network."
        )
    sizes = {name: (snapshot / name).stat().st_size for name in files}
    write_whole(receipt, json.dumps({"snapshot": str(snapshot), "files": files, "sizes": sizes}))
    return snapshot


def fetch_files(source: str, names: Collection[str], receipts: Path, progress: Progress) -> Path:
    """Give a folder with those of these files that the model has. They are fetched once."""
    folder = receipts / f"{quote(source, safe='')}.{digest_value(sorted(names))}"
    if not folder.is_dir():
        with progress.task(f"Downloading the config of {source}"):
            snapshot, files = _download(source, progress, only=names)
        with owned_folder(receipts, ".part-") as work:
            (work / "files").mkdir()
            for name in set(files).intersection(names):
                (work / "files" / name).parent.mkdir(exist_ok=True)
                shutil.copyfile(snapshot / name, work / "files" / name)
            with hold(folder.with_name(f"{folder.name}.hold")):
                if not folder.is_dir():
                    (work / "files").rename(folder)
    return folder


def _is_whole(file: Path, size: int | None) -> bool:
    return file.exists() and size in (None, file.stat().st_size)


def wanted_files(names: list[str]) -> list[str]:
    """Leave out copies of the weights that an engine would not read."""
    paths = [path for path in map(PurePosixPath, names) if path.parts[0] not in _UNUSED_FOLDERS]
    weights = [path for path in paths if _WEIGHTS.fullmatch(path.name)]
    covered = {_owner(path) for path in weights if path.suffix == ".safetensors"}
    copies = {path for path in weights if path.suffix in _OTHER_PACKINGS and _owner(path) in covered}
    return [str(path) for path in paths if path.suffix not in _OTHER_FRAMEWORKS and path not in copies]


def _owner(weights: PurePosixPath) -> tuple[PurePosixPath, bool]:
    """A folder may hold both a model and an adapter."""
    return weights.parent, weights.name.startswith("adapter_")


def _download(source: str, progress: Progress, only: Collection[str] = ()) -> tuple[Path, list[str]]:
    import huggingface_hub  # Slow to import, and a warm run does not need it.
    from huggingface_hub import constants
    from huggingface_hub.utils.tqdm import disable_progress_bars

    disable_progress_bars()
    repo, _, revision = source.partition("@")
    folder = Path(constants.HF_HUB_CACHE).absolute() / "--".join(["models", *repo.split("/")])
    try:
        commit, sizes = _list(source)
        snapshot, files = folder / "snapshots" / commit, wanted_files(list(sizes))
        files = [name for name in files if not only or name in only]
        if not files:
            raise SetupError(f"The model {source} has no files that an engine can load. Name another.")
        lacking = [name for name in files if not _is_whole(snapshot / name, sizes[name])]
        _check_space(folder, sum(sizes[name] or 0 for name in lacking), source)
        with _reporting_size(folder, progress):
            for name in lacking:
                is_cut = (snapshot / name).exists()
                huggingface_hub.hf_hub_download(repo, name, revision=commit, force_download=is_cut)
    except SetupError:
        raise
    except Exception as error:  # The client's HTTP library, and so its errors, differ by release.
        if _status(error) is None and (copy := _whole_local_copy(folder, revision or "main")):
            return copy, [file.name for file in copy.iterdir()]
        kind = SetupError if _status(error) in (None, 401, 403, 404) else HubBusyError
        raise kind(f"The model {source} cannot be fetched: {_explain(error)}") from None
    return snapshot, files


def _check_space(folder: Path, needed: int, source: str) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    if needed > (free := shutil.disk_usage(folder).free):
        raise SetupError(
            f"Not enough disk space: the model {source} needs {format_bytes(needed)}, "
            f"and {folder.parent} has {format_bytes(free)} free. Free some space, or move HF_HOME."
        )


def _whole_local_copy(folder: Path, revision: str) -> Path | None:
    """With no Hub in reach, take the user's own copy, if it has all its weights and a tokenizer."""
    with suppress(OSError, ValueError, KeyError):
        reference = folder / "refs" / revision
        snapshot = folder / "snapshots" / (reference.read_text().strip() if reference.is_file() else revision)
        index = snapshot / "model.safetensors.index.json"
        weights = (
            json.loads(index.read_bytes())["weight_map"].values() if index.exists() else ["model.safetensors"]
        )
        if all(
            (snapshot / name).exists()
            for name in {"config.json", "tokenizer.json", "tokenizer_config.json", *weights}
        ):
            return snapshot
    return None


def _status(error: BaseException) -> int | None:
    status = getattr(getattr(error, "response", None), "status_code", None)
    return status or (_status(error.__cause__) if error.__cause__ else None)


def _explain(error: Exception) -> str:
    status = _status(error)
    if status in (401, 403):
        return (
            f"it is gated, private or missing (HTTP {status}). "
            "Check its name, accept its terms on huggingface.co, and set HF_TOKEN."
        )
    if status == 404:
        return "the Hub has no such model or revision (HTTP 404). Check its name."
    if status:
        return f"the Hub answered HTTP {status}. Try again later."
    if isinstance(error, OSError) and error.errno and not isinstance(error, ConnectionError):
        return explain_os_error(error)
    return f"the Hub cannot be reached ({type(error).__name__}: {error}). Check the network and HF_ENDPOINT."


@contextmanager
def _reporting_size(folder: Path, progress: Progress) -> Iterator[None]:
    finished = threading.Event()

    def report() -> None:
        while not finished.wait(1):
            progress.detail(f"{format_bytes(disk_usage(folder))} so far")

    threading.Thread(target=report, daemon=True).start()
    try:
        yield
    finally:
        finished.set()


# A copy of a Hub snapshot in which files are files. A snapshot holds only links into its cache. Engines
# refuse a link that leaves the model's folder, unless it leads into their own Hub cache, and a cell has
# another one.

# Larger files are weights, and stay links. Engines check those of a model's modules, in subfolders, too.
_LARGEST_COPY = 32_000_000
_LARGEST_COPY_OF_A_MODULE = 256_000_000


def is_snapshot(folder: Path) -> bool:
    return folder.is_dir() and folder.parent.name == "snapshots" and folder.parts[-3].startswith("models--")


def list_files(snapshot: Path) -> dict[str, tuple[str, int]]:
    """Each file's real path and size, by its name in the snapshot."""
    paths = sorted(Path(parent, name) for parent, _, names in os.walk(snapshot) for name in names)
    return {
        str(path.relative_to(snapshot)): (str(path.resolve()), path.stat().st_size)
        for path in paths
        if path.is_file()
    }


def copy_files(files: dict[str, tuple[str, int]], folder: Path) -> None:
    folder.mkdir(parents=True)
    for name, (real, size) in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if size <= (_LARGEST_COPY_OF_A_MODULE if "/" in name else _LARGEST_COPY):
            shutil.copyfile(real, folder / name)
        else:
            (folder / name).symlink_to(real)
