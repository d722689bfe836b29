"""Checks that 100,000 seeded invalid inputs cause no crash, hang or unbounded allocation in the decoders and logs.

An optional argument scales the case count. It prints the target and seed of each failure, and then exits with 1.
"""

import faulthandler
import logging
import os
import resource
import sys
import time
import traceback
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

from support import fuzzing

CASE_TIMEOUT_S = 60
MAX_GROWTH_MB = 500


def get_peak_memory_mb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main(scale: float) -> int:
    logging.disable()
    warnings.simplefilter("error")
    original_stderr = os.fdopen(os.dup(2), "w")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # libpng and libjpeg write warnings directly to standard error.
    faulthandler.enable(original_stderr)
    failure_count = 0
    with TemporaryDirectory() as directory:
        targets = {
            "clouds": (fuzzing.fuzz_cloud, 35_000),
            "images": (fuzzing.fuzz_image, 25_000),
            "JPEG and PNG": (fuzzing.fuzz_compressed_image, 20_000),
            "whole frames": (fuzzing.fuzz_frame, 10_000),
            "logs": (fuzzing.LogFuzzer(Path(directory)), 10_000),
        }
        start_mb = get_peak_memory_mb()
        for name, (fuzz_target, case_count) in targets.items():
            rejected_count = 0
            max_time_s = 0.0
            for seed in range(round(case_count * scale)):
                faulthandler.dump_traceback_later(CASE_TIMEOUT_S, exit=True, file=original_stderr)
                start_s = time.process_time()
                try:
                    rejected_count += fuzzing.is_rejected(fuzz_target, seed)
                except Exception:
                    failure_count += 1
                    print(f"{name}, seed {seed}:", traceback.format_exc(limit=-2))
                max_time_s = max(max_time_s, time.process_time() - start_s)
            print(
                f"{name:13} {round(case_count * scale):7,} cases, {rejected_count:6,} rejected, "
                f"slowest {max_time_s:.2f} s",
                flush=True,
            )
    growth_mb = get_peak_memory_mb() - start_mb
    print(f"{failure_count} crashes; peak memory grew by {growth_mb:.0f} MB")
    return int(failure_count > 0 or growth_mb > MAX_GROWTH_MB)


if __name__ == "__main__":
    case_count_scale = float(sys.argv[1]) if sys.argv[1:] else 1.0
    sys.exit(main(case_count_scale))
