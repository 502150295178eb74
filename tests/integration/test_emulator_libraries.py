"""NVIDIA's libraries as a program with no PyTorch meets them: through ctypes, the linker and PATH."""

import json
import subprocess
import sys

import pytest

from harness import emulator

START = f"""{emulator.STARTUP_LINE}
import ctypes, subprocess
from ctypes import byref, c_int, c_size_t
runtime, number, address = ctypes.CDLL("libcudart.so.12"), c_int(), c_size_t()
def allocate(gigabytes): return runtime.cudaMalloc(byref(address), c_size_t(gigabytes << 30))
"""


@pytest.fixture(scope="module")
def toolkit(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("REPRO_CACHE", str(tmp_path_factory.mktemp("cache")))
        return emulator.toolkit()


@pytest.fixture
def run(toolkit, tmp_path):
    """Run code beside three L4s of 4 GB. Gives what it prints, and what it found lacking."""

    def run(code, kind="cuda", **more):
        profile = "l4" if kind == "cuda" else None
        variables = emulator.variables(kind, 3, tmp_path, profile=profile, memory_gb=4, toolkit=toolkit)
        variables |= {"PATH": f"{toolkit}/bin:{sys.prefix}/bin:/usr/bin:/bin", "START": START, **more}
        (journal := tmp_path / emulator.JOURNAL_NAME).touch()
        done = subprocess.run(
            [sys.executable, "-c", START + code], env=variables, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        entries = map(json.loads, journal.read_text().splitlines())
        return done.stdout.strip(), [entry["lacks"] for entry in entries if "lacks" in entry]

    return run


COUNT = "runtime.cudaGetDeviceCount(byref(number)); print(number.value)"


@pytest.mark.parametrize(
    ("listed", "count"),
    [
        ("", 0),
        ("2", 1),
        ("0, 2", 2),
        ("1,7,0", 1),
        ("-1", 0),
        ("GPU-00000000-0000-0000-0000-000000000001,0", 2),
    ],
)
def test_visible_devices(run, listed, count):
    assert run(COUNT, CUDA_VISIBLE_DEVICES=listed) == (str(count), [])


def test_every_device_is_visible_by_default_and_no_other(run):
    assert run(f"{COUNT}; print(runtime.cudaSetDevice(2), runtime.cudaSetDevice(3))") == ("3\n0 101", [])


def test_an_npu_or_a_step_without_the_emulator_has_the_libraries_but_no_gpu(run):
    assert run(COUNT, kind="ascend") == run(COUNT, REPRO_EMULATOR_PATH="") == ("0", [])


def test_memory_runs_out_and_comes_back(run):
    code = "print(allocate(3), runtime.cudaFree(address), allocate(3), allocate(2))"
    assert run(code) == ("0 0 0 2", [])


def test_processes_share_a_devices_memory_until_they_end(run):
    code = """
def child(device):
    code = f"{os.environ['START']}runtime.cudaSetDevice({device}); print(allocate(2))"
    return subprocess.check_output([sys.executable, "-c", code], text=True).strip()
print(child(0), allocate(3), child(0), child(1))
"""
    assert run(code) == ("0 0 2 0", [])


def test_nvml_tells_the_profile_through_nvidias_own_binding(run):
    code = """
import pynvml
pynvml.nvmlInit()
allocate(1)
first, last = map(pynvml.nvmlDeviceGetHandleByIndex, (0, 2))
print(pynvml.nvmlDeviceGetName(last), pynvml.nvmlDeviceGetCudaComputeCapability(last))
print([pynvml.nvmlDeviceGetMemoryInfo(handle).free >> 30 for handle in (first, last)])
"""
    assert run(code) == ("NVIDIA L4 (8, 9)\n[3, 4]", [])


def test_a_function_with_no_stand_in_is_a_lack_only_when_called(run):
    assert run("function = ctypes.CDLL('libnvidia-ml.so.1').nvmlDeviceGetFanSpeed") == ("", [])
    output, [lack] = run("print(runtime.cudaGraphClone())")
    assert output == "801"
    assert lack.startswith("cudaGraphClone, called from __main__")


def test_a_library_that_links_nvidias_loads_without_them(run, tmp_path):
    sources = {
        "libcublas.so.12": "int cublasSgemm_v2(void) { return 0; }",
        "extension.so": "int cublasSgemm_v2(void); int multiply(void) { return cublasSgemm_v2(); }",
    }
    zig = [sys.executable, "-m", "ziglang"]
    (tmp_path / "versions").write_text("libcublas.so.12 { cublas*; };")
    links = (["--version-script=versions"], ["libcublas.so.12", "-z", "now"])
    for (name, source), link in zip(sources.items(), links, strict=True):
        (tmp_path / "source.c").write_text(source)
        subprocess.run(
            [*zig, "cc", "-O1", "-fPIC", "-c", "source.c", "-o", "source.o"],
            cwd=tmp_path,
            env={"ZIG_GLOBAL_CACHE_DIR": str(tmp_path), "ZIG_LOCAL_CACHE_DIR": str(tmp_path)},
            check=True,
        )
        subprocess.run(
            [*zig, "ld.lld", "-shared", "-soname", name, "source.o", *link, "-o", name],
            cwd=tmp_path,
            check=True,
        )
    (tmp_path / "libcublas.so.12").unlink()
    output, [lack] = run(f"print(ctypes.CDLL({str(tmp_path / 'extension.so')!r}).multiply())")
    assert output == "801"
    assert lack.startswith("cublasSgemm_v2")


def test_nvcc_tells_its_version_and_compiles_nothing(run):
    output, lacks = run(
        "subprocess.run(['nvcc', '--version'], check=True); subprocess.run(['nvcc', 'kernel.cu'])"
    )
    assert "release 13.0" in output
    assert lacks == ["nvcc, so no CUDA source can be compiled"]


def test_nvidia_smi_answers_a_query(run):
    query = "nvidia-smi --query-gpu=name,memory.total --format=csv,noheader,nounits -i 1"
    assert run(f"subprocess.run({query.split()})") == ("NVIDIA L4, 4096", [])
