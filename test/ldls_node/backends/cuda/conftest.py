import os
from contextlib import ExitStack

import pytest
from support.cuda_host.driver import HostGpu
from support.cuda_host.network import create_segmenter
from support.scenes import create_colour_model, create_street_frame

from ldls_node.backends.cuda.device import GpuError, open_device
from ldls_node.constants import DEFAULT


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return create_colour_model(tmp_path_factory.mktemp("colours"))


@pytest.fixture(scope="module")
def street(model):
    return create_street_frame(model.classes, beams=20, columns=400, width=192, height=96)


@pytest.fixture(params=["host", "real_gpu"])
def open_segmenter(request, model):
    """A test with this fixture runs on the emulator, with a random thread order, and on a GPU if there is one."""

    def open_on_device(constants=DEFAULT, model=model):
        try:
            device = HostGpu(shuffle_seed=1).open_device() if request.param == "host" else open_device()
        except GpuError as error:
            if os.environ.get("UGVSEG_NEED_GPU"):
                raise
            pytest.skip(f"needs a GPU: {error}")
        return stack.enter_context(create_segmenter(device, model, constants))

    with ExitStack() as stack:
        yield open_on_device
