"""The latency of the starter network from a KITTI image to logits, compared with torch in fp32."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from ugvseg.logs import open_log
from ugvseg.networks.camera.export import load_icnet
from ugvseg.networks.camera.images import normalise_images, resize_image
from ugvseg.networks.camera.runtimes.cpu import CpuNetwork
from ugvseg.networks.model import load_model

RUN_COUNT = 15
IMAGE_RATIOS = (1, 0.5, 0.25, 0.08)
CACHED_START_SCRIPT = """
import time
from ugvseg.networks.camera.runtimes.cpu import CpuNetwork
from ugvseg.networks.model import load_model
start = time.perf_counter()
CpuNetwork(load_model())
print(f"opening the model from the cache: {1e3 * (time.perf_counter() - start):.0f} ms")
"""


def measure_medians_ms(functions: Sequence[Callable[[], object]]) -> list[float]:
    """Return each function's median latency. The calls are interleaved, so all functions run under the same load."""
    latencies_ms = np.zeros((RUN_COUNT, len(functions)))
    for run_index in range(RUN_COUNT):
        for function_index, function in enumerate(functions):
            start_s = time.perf_counter()
            function()
            latencies_ms[run_index, function_index] = 1e3 * (time.perf_counter() - start_s)
    return np.median(latencies_ms, axis=0).tolist()


def main() -> None:
    with open_log(Path(os.environ["UGVSEG_DATA"]) / "kitti_raw") as log:
        image = next(log.frames()).views[0].rgb
    model = load_model()
    int8_network = CpuNetwork(model)
    float_network = CpuNetwork(model, "float")
    torch_network = load_icnet(model).requires_grad_(False)

    def run_torch(image: NDArray[np.uint8], size: tuple[int, int]) -> None:
        resized_image = resize_image(image, size)
        input_batch = normalise_images([resized_image], model.card)
        torch_network(torch.from_numpy(input_batch))

    print(int8_network.description)
    for ratio in IMAGE_RATIOS:
        height, width = int8_network.input_shape.get_input_size(*image.shape[:2], ratio)
        # The runtimes are not interleaved, since torch's threads continue to spin after it returns.
        (torch_ms,) = measure_medians_ms([partial(run_torch, image, (height, width))])
        (float_ms,) = measure_medians_ms([partial(float_network.compute_logits, [image], ratio)])
        (int8_ms,) = measure_medians_ms([partial(int8_network.compute_logits, [image], ratio)])
        print(
            f"image_ratio {ratio}, {width}x{height}: "
            f"torch fp32 {torch_ms:.1f} ms, float {float_ms:.1f} ms, INT8 {int8_ms:.1f} ms"
        )
    interleaved_ms = measure_medians_ms(
        [partial(int8_network.compute_logits, [image], ratio) for ratio in IMAGE_RATIOS]
    )
    print("INT8 with the size changing every frame:", ", ".join(f"{median:.1f} ms" for median in interleaved_ms))
    (batch_ms,) = measure_medians_ms([partial(int8_network.compute_logits, [image] * 6, 1)])
    print(f"a batch of six images: {batch_ms:.0f} ms", flush=True)
    subprocess.run([sys.executable, "-c", CACHED_START_SCRIPT], check=True)


if __name__ == "__main__":
    main()
