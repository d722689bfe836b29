"""A subset of the cases of benchmarks/inputs_fuzz.py."""

import pytest
from support import fuzzing


@pytest.mark.parametrize(
    "fuzz_target", [fuzzing.fuzz_cloud, fuzzing.fuzz_image, fuzzing.fuzz_compressed_image, fuzzing.fuzz_frame]
)
def test_mutated_messages_are_decoded_or_rejected(fuzz_target):
    assert 0 < sum(fuzzing.is_rejected(fuzz_target, seed) for seed in range(400)) < 400


def test_mutated_logs_are_read_or_rejected(tmp_path):
    fuzzer = fuzzing.LogFuzzer(tmp_path)
    assert 0 < sum(fuzzing.is_rejected(fuzzer, seed) for seed in (*range(199), 3286)) < 200
