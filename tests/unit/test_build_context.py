"""What goes into an image's layers."""

import io
import tarfile

import pytest

from harness.environment.startup import STARTUP_FILE
from harness.environment.venvs import Venv
from harness.errors import SetupError
from harness.sandbox.docker.builder import check_glibc, layer_files, stream_context

SITE = "lib/python3.11/site-packages"


def add_package(venv, name, files, tags=("py3-none-any",)):
    site = venv.prefix / SITE
    described = {
        f"{name}-1.dist-info/METADATA": f"Name: {name}\nVersion: 1\n",
        f"{name}-1.dist-info/WHEEL": "".join(f"Tag: {tag}\n" for tag in tags),
    }
    for path, text in {
        **described,
        **files,
        STARTUP_FILE: "",
        f"{name}-1.dist-info/RECORD": ",,\n".join(files),
    }.items():
        (site / path).parent.mkdir(parents=True, exist_ok=True)
        (site / path).write_text(text)


def unpacked(files):
    pieces = list(stream_context("FROM scratch", files))
    assert all(pieces)  # An empty piece would end the upload.
    with tarfile.open(fileobj=io.BytesIO(b"".join(pieces))) as tar:
        return {member.name: tar.extractfile(member).read().decode() for member in tar}


def test_torch_and_its_libraries_go_into_one_layer_and_the_rest_into_another(tmp_path):
    venv = Venv(tmp_path)
    add_package(venv, "nvidia_cublas_cu12", {"nvidia/cublas.so": "x" * 512})
    add_package(venv, "nvidia_ml_py", {"pynvml.py": "", f"{'长' * 60}/{'a' * 120}.py": "y"})

    shared, own = (unpacked(layer_files(venv, shared=shared)) for shared in (True, False))

    assert shared == {"Dockerfile": "FROM scratch", f"environment/{SITE}/nvidia/cublas.so": "x" * 512}
    assert {name.removeprefix(f"environment/{SITE}/") for name in own} == {
        "Dockerfile",
        "pynvml.py",
        f"{'长' * 60}/{'a' * 120}.py",
        STARTUP_FILE,
    }


@pytest.mark.parametrize(
    ("start", "in_image"),
    [
        ("#!/cache/venv/bin/python3\n", "#!/opt/repro/bin/python\n"),
        (
            "#!/bin/sh\n'''exec' '/my cache/venv/bin/python' \"$0\" \"$@\"\n' '''\n",
            "#!/opt/repro/bin/python\n",
        ),
        ("#!/bin/sh\n", "#!/bin/sh\n"),
    ],
)
def test_scripts_start_the_images_python(tmp_path, start, in_image):
    venv = Venv(tmp_path)
    add_package(venv, "engine", {"../../../bin/engine": f"{start}run()\n"})

    assert unpacked(layer_files(venv, shared=False))["environment/bin/engine"] == f"{in_image}run()\n"


def test_a_wheel_that_is_too_new_for_the_base_is_our_error(tmp_path):
    venv = Venv(tmp_path)
    add_package(
        venv, "either", {}, tags=["cp311-abi3-manylinux_2_39_x86_64", "cp311-abi3-manylinux_2_17_x86_64"]
    )
    add_package(venv, "new", {}, tags=["cp311-abi3-manylinux_2_34_x86_64"])

    check_glibc(venv, "2.35", "jammy")
    with pytest.raises(SetupError, match=r"new needs glibc 2\.34, and focal has 2\.31"):
        check_glibc(venv, "2.31", "focal")
