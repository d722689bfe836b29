import os
from dataclasses import fields, make_dataclass, replace
from pathlib import Path

import pytest

from dial_node.scoring.cache_key import compute_cache_key, hash_input_files
from dial_node.scoring.chunk import ScoringJob
from ugvseg.errors import UgvsegError
from ugvseg.log_options import LogOptions
from ugvseg.sensors.config import CameraConfig

CAMERA = CameraConfig("front", "/front/image_raw")
OPTIONS = LogOptions(cameras=(CAMERA,), max_gap_ms=100.0, transform_timeout_ms=1000.0)
JOB = ScoringJob(
    log_path=Path("/logs/monday"),
    log_options=OPTIONS,
    scan_count=250,
    samples_directory=None,
    model_directory=None,
    model_fingerprint="0123456789abcdef",
    pass_count=10,
    image_ratio=1.0,
    voxel_m=1.0,
    input_files_digest="fedcba9876543210",
    package_version="0.1.0",
)
KEYED_CHANGES = {
    ScoringJob: {
        "log_options": replace(OPTIONS, cameras=None),
        "scan_count": 251,
        "samples_directory": Path("/samples"),
        "model_fingerprint": "other",
        "pass_count": 11,
        "image_ratio": 0.5,
        "voxel_m": 0.5,
        "input_files_digest": "other",
        "package_version": "0.2.0",
    },
    LogOptions: {
        "points_topic": "/other",
        "cameras": (),
        "odometry_topic": "/other",
        "map_frame": "other",
        "max_gap_ms": 50.0,
        "deskew": False,
        "surround": True,
        "base_frame": "other",
        "transform_timeout_ms": 20.0,
    },
    CameraConfig: {
        "image_topic": "/other",
        "info_topic": "/other",
        "time_offset_ms": 5.0,
        "rectified": True,
        "optical_frame": "other",
    },
}
# The content of the files at these paths is in `input_files_digest` or `model_fingerprint`, if scoring reads them.
IGNORED_CHANGES = {
    ScoringJob: {"log_path": Path("/other"), "model_directory": Path("/other")},
    LogOptions: {
        "poses": Path("/other"),
        "label_field": "a",
        "truth_field": "b",
        "label_names": Path("/other"),
        "read_truth": False,
    },
    CameraConfig: {"name": "other", "body_mask": Path("/other")},
}


def compute_key(job=JOB, options=OPTIONS, camera=CAMERA):
    """Return the key of JOB with one of its three nested objects replaced."""
    if camera is not CAMERA:
        options = replace(OPTIONS, cameras=(camera,))
    if options is not OPTIONS:
        job = replace(JOB, log_options=options)
    return compute_cache_key(job, 100)


def compute_keys(changes_by_class):
    """Return the key after each single change, by field name."""
    keys = {
        name: compute_key(job=replace(JOB, **{name: value})) for name, value in changes_by_class[ScoringJob].items()
    }
    for name, value in changes_by_class[LogOptions].items():
        keys[name] = compute_key(options=replace(OPTIONS, **{name: value}))
    for name, value in changes_by_class[CameraConfig].items():
        keys[name] = compute_key(camera=replace(CAMERA, **{name: value}))
    return keys


def add_defaulted_field(instance):
    """Return a copy of `instance` whose class has the same name and one more field."""
    base = type(instance)
    return make_dataclass(base.__name__, [("new_field", int, 7)], bases=(base,), frozen=True)(**vars(instance))


def test_the_key_has_a_fixed_value():
    assert compute_key() == "fe8be0958c9e7522"


def test_adding_a_defaulted_field_to_a_run_time_class_leaves_the_key_unchanged():
    assert compute_key(job=add_defaulted_field(JOB)) == compute_key()
    assert compute_key(options=add_defaulted_field(OPTIONS)) == compute_key()
    assert compute_key(camera=add_defaulted_field(CAMERA)) == compute_key()


def test_each_field_that_affects_the_scores_changes_the_key():
    keys = [
        compute_key(),
        compute_key(job=replace(JOB, pass_count=None)),
        compute_cache_key(JOB, 50),
        *compute_keys(KEYED_CHANGES).values(),
    ]
    assert len(set(keys)) == len(keys)


def test_other_fields_leave_the_key_unchanged():
    keys = compute_keys(IGNORED_CHANGES)
    assert keys == dict.fromkeys(keys, compute_key())
    assert compute_key(job=replace(JOB, voxel_m=1)) == compute_key()


@pytest.mark.parametrize("run_time_class", KEYED_CHANGES)
def test_every_field_is_listed_as_keyed_or_ignored(run_time_class):
    """A new field that affects the scores must be added to `compute_cache_key`, or stale scores would be reused."""
    listed_names = {*KEYED_CHANGES[run_time_class], *IGNORED_CHANGES[run_time_class]}
    assert listed_names == {field.name for field in fields(run_time_class)}


def test_sample_files_depend_on_the_measure_but_not_on_the_network_settings():
    job = replace(JOB, samples_directory=Path("/samples"), log_options=replace(OPTIONS, cameras=()))
    assert compute_key(job=replace(job, pass_count=20, image_ratio=0.5)) == compute_key(job=job)
    assert compute_key(job=replace(job, pass_count=None)) != compute_key(job=job)


def test_the_digest_changes_with_each_input_file_but_not_with_the_project_or_the_logs_path(tmp_path):
    log_path = tmp_path / "sequences" / "03"
    non_utf8_name = os.fsdecode(b"\xff.bin")
    input_names = [
        f"sequences/03/velodyne/{non_utf8_name}",
        "sequences/calib_cam_to_cam.txt",
        "poses/03.txt",
        "slam.txt",
        "mask.png",
        "samples/000000.npy",
    ]
    for name in (*input_names, "sequences/03/project/map.html"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("a")
    options = LogOptions(cameras=(replace(CAMERA, body_mask=tmp_path / "mask.png"),), poses=tmp_path / "slam.txt")

    def compute_digest():
        return hash_input_files(log_path, options, tmp_path / "samples", log_path / "project")

    for name in input_names:
        previous_digest = compute_digest()
        modified_ns = (tmp_path / name).stat().st_mtime_ns + 10**9
        (tmp_path / name).write_text("b")
        os.utime(tmp_path / name, ns=(modified_ns, modified_ns))
        assert compute_digest() != previous_digest, name
    expected = compute_digest()
    (log_path / "project" / "map.html").write_text("changed")
    log_path = (tmp_path / "sequences").rename(tmp_path / "moved") / "03"
    assert compute_digest() == expected
    (tmp_path / "mask.png").unlink()
    with pytest.raises(UgvsegError, match=r"cannot read .*mask\.png"):
        compute_digest()
