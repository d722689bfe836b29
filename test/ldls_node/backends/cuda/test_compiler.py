import os
import platform
import re
import subprocess
import sys
from importlib.metadata import distributions

import pytest

from ldls_node.backends.cuda.compiler import load_nvrtc
from ldls_node.backends.cuda.device import list_kernel_names
from ldls_node.backends.cuda.layout import build_kernel_source
from ugvseg.errors import UgvsegError
from ugvseg.networks.model import load_model

pytest.importorskip("cuda.pathfinder", reason="compiling the kernels needs cuda-pathfinder and NVRTC")

FUTURE_DRIVER_MAJOR = 99


@pytest.fixture(scope="module")
def nvrtc():
    try:
        return load_nvrtc(FUTURE_DRIVER_MAJOR)
    except UgvsegError as error:
        if platform.machine() == "x86_64":  # On x86-64, the `dev` extra installs NVRTC.
            raise
        pytest.skip(str(error))


@pytest.mark.parametrize("architecture", ["sm_87", "sm_90"])
def test_every_kernel_compiles(nvrtc, architecture):
    source = build_kernel_source(load_model().card)
    code = nvrtc.compile_cubin(source, architecture)
    assert code.startswith(b"\x7fELF")
    assert all(f".text.{name}\0".encode() in code for name in list_kernel_names(source))


def test_an_error_names_its_file(nvrtc):
    with pytest.raises(UgvsegError, match=r"sm_87: search\.cu\(1\).*undefined"):
        nvrtc.compile_cubin('#line 1 "search.cu"\n__global__ void f() { missing(); }', "sm_87")


def test_a_missing_nvrtc_error_names_the_driver_version(nvrtc):
    with pytest.raises(UgvsegError, match=r"CUDA 5 driver.*libnvrtc\.so\.5.*CUDA 5 toolkit"):
        load_nvrtc(5)


def test_each_driver_gets_the_code_of_its_own_nvrtc_from_one_cache(tmp_path):
    """NVRTC 13 is a wheel and is loaded first, as after `import torch`. NVRTC 12 is on the loader's path."""
    wheels = [*distributions(name="nvidia-cuda-nvrtc-cu12"), *distributions(name="nvidia-cuda-nvrtc")]
    if len(wheels) < 2:
        pytest.skip("needs the wheels of NVRTC 12 and 13")
    toolkit_directory = wheels[0].locate_file("nvidia/cuda_nvrtc/lib")
    program = """
import sys
from ldls_node.backends.cuda.compiler import build_cubin
from ldls_node.backends.cuda.layout import build_kernel_source
from ugvseg.networks.model import load_model

for driver_major in (13, 12, 13):
    sys.stdout.buffer.write(build_cubin(build_kernel_source(load_model().card), "sm_87", driver_major))
"""
    library_path = f"{toolkit_directory}:{os.environ.get('LD_LIBRARY_PATH', '')}"
    environment = os.environ | {"LD_LIBRARY_PATH": library_path, "XDG_CACHE_HOME": str(tmp_path)}
    cubins = subprocess.run([sys.executable, "-c", program], env=environment, stdout=subprocess.PIPE, check=True).stdout
    # The line information holds the PTX version, whose major number is 9 in CUDA 13 and 8 in CUDA 12.
    assert re.findall(rb"\.version (\d+)\.", cubins) == [b"9", b"8", b"9"]
    assert len(list(tmp_path.glob("ugvseg/networks/*"))) == 2
