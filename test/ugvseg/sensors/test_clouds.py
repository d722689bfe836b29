from dataclasses import replace

import numpy as np
import pytest
from support.sensors import POINTS, START_NS, create_cloud, create_view

from ugvseg.errors import UgvsegError
from ugvseg.geometry.projection import project_to_image
from ugvseg.logs.encoding import build_cloud_from_records, build_header
from ugvseg.sensors import messages as ros
from ugvseg.sensors.clouds import Cloud, build_labelled_cloud, decode_classes, decode_cloud
from ugvseg.sensors.config import LabelField


def create_random_cloud(seed):
    """Fields in any order, type and byte order, unaligned, with padding after points and rows."""
    rng = np.random.default_rng(seed)
    byte_order = rng.choice(["<", ">"])
    type_codes = {axis: rng.choice(["f4", "f8"]) for axis in "xyz"} | {"intensity": rng.choice(["u1", "u2", "f4"])}
    type_codes |= {name: rng.choice(["i1", "i2", "u4", "f8"]) for name in ("ring", "label") if rng.random() < 0.5}
    names = list(map(str, rng.permutation(list(type_codes))))
    offsets = []
    end = 0
    for name in names:
        offsets.append(end + int(rng.integers(3)) * (seed % 2))
        end = offsets[-1] + int(type_codes[name][1])
    formats = [byte_order + type_codes[name] for name in names]
    layout = {"names": names, "formats": formats, "offsets": offsets, "itemsize": end + int(rng.integers(9))}
    points = np.zeros((rng.integers(1, 5), rng.integers(1, 30)), np.dtype(layout))
    for name in names:
        points[name] = rng.uniform(1, 100, points.shape)
    message = build_cloud_from_records(points, build_header(START_NS, "/lidar"))
    rows = np.pad(message.data.reshape(len(points), -1), ((0, 0), (0, rng.integers(6))), constant_values=255)
    fields = [message.fields[index] for index in rng.permutation(len(names))]
    return points, replace(message, data=rows.ravel(), row_step=rows.shape[1], fields=fields)


def add_labels(message):
    count = message.height * message.width
    return build_labelled_cloud(message, np.arange(count, dtype=np.uint32), np.linspace(0, 1, count, dtype=np.float32))


def test_any_layout_is_decoded():
    for points, message in map(create_random_cloud, range(200)):
        scan = decode_cloud(message)
        expected_columns = [points[axis].ravel() for axis in "xyz"]
        np.testing.assert_array_equal(scan.xyz, np.stack(expected_columns, 1).astype(np.float32))
        np.testing.assert_array_equal(scan.intensity, points["intensity"].ravel().astype(np.float32))
        assert (scan.stamp_ns, scan.frame_id, scan.xyz.flags.c_contiguous) == (START_NS, "lidar", True)


def test_labelling_any_layout_preserves_its_fields_and_shape_and_adds_aligned_fields():
    for points, message in map(create_random_cloud, range(200)):
        result = add_labels(message)
        output = Cloud(result)
        assert (result.height, result.width) == points.shape
        assert len(result.data) == result.row_step * result.height == points.size * result.point_step
        assert sorted(field.name for field in result.fields) == sorted({*points.dtype.names, "label", "confidence"})
        assert result.point_step % 4 == output.fields["label"].offset % 4 == output.fields["confidence"].offset % 4 == 0
        for name in set(points.dtype.names) - {"label"}:
            np.testing.assert_array_equal(output.get_column(name), points[name])
        np.testing.assert_array_equal(output.get_column("label").ravel(), np.arange(points.size))
        np.testing.assert_array_equal(
            output.get_column("confidence").ravel(), np.linspace(0, 1, points.size, dtype="f4")
        )


@pytest.mark.parametrize("point_step", [16, 32])
def test_four_float32_fields_in_any_order(point_step):
    layout = {"names": ["intensity", "z", "x", "y"], "formats": ["f4"] * 4, "itemsize": point_step}
    points = np.zeros((2, 100), np.dtype(layout))
    for name, values in zip(("x", "y", "z", "intensity"), (*POINTS.T, np.arange(200)), strict=True):
        points[name] = values.reshape(2, 100)
    output = add_labels(build_cloud_from_records(points, build_header(0, "lidar")))
    scan = decode_cloud(replace(create_cloud(), **vars(output)))
    np.testing.assert_array_equal(scan.xyz, POINTS)
    labels = Cloud(output).get_column("label").ravel()
    assert scan.intensity.tolist() == labels.tolist() == list(range(200))
    assert Cloud(output).get_column("confidence")[-1, -1] == 1


def test_the_output_does_not_depend_on_the_initial_contents_of_an_allocated_buffer():
    for _, message in map(create_random_cloud, range(30)):
        count = message.height * message.width
        expected = add_labels(message)
        buffer = bytearray(b"\xff" * len(expected.data))
        new_columns = np.arange(count), np.linspace(0, 1, count, dtype="f4")
        layout = build_labelled_cloud(message, *new_columns, allocate=lambda _, buffer=buffer: buffer)
        assert (bytes(buffer), layout.fields) == (expected.data.tobytes(), expected.fields)


def test_source_is_an_additional_aligned_field_that_replaces_an_existing_one():
    intensity_message = create_cloud(intensity=np.ones(200, "f4"))
    random_messages = [create_random_cloud(seed)[1] for seed in range(30)]
    for message in (intensity_message, *random_messages):
        count = message.height * message.width
        output_without_source = add_labels(message)
        new_columns = np.arange(count), np.linspace(0, 1, count, dtype="f4"), (np.arange(count) % 5).astype("u1")
        output = build_labelled_cloud(message, *new_columns)
        assert output.fields == (*output_without_source.fields, ("source", output_without_source.point_step, 6, 1))
        for field in output_without_source.fields:
            expected_column = Cloud(output_without_source).get_column(field.name)
            np.testing.assert_array_equal(Cloud(output).get_column(field.name), expected_column)
        assert Cloud(output).get_column("source").ravel().tolist() == new_columns[2].tolist()
        assert build_labelled_cloud(output, *new_columns) == output


def test_labelling_is_idempotent():
    first_output = add_labels(create_cloud())
    assert add_labels(first_output) == first_output


@pytest.mark.parametrize("row_step", [0, 7, 10**6])
def test_a_stale_row_step_is_ignored_if_the_data_size_is_unambiguous(row_step):
    message = replace(create_cloud(), height=2, width=100, row_step=row_step)
    np.testing.assert_array_equal(decode_cloud(message).xyz, POINTS)


def test_no_returns_retain_their_indices_and_are_never_in_view():
    xyz = np.zeros((100, 3), np.float32)
    xyz[1:4, 0] = (np.nan, np.inf, 1e30)
    xyz[50] = (5, 0, 0)
    scan = decode_cloud(replace(create_cloud(xyz=xyz), is_dense=True))
    camera_from_lidar = create_view().camera_from_lidar.copy()
    camera_from_lidar[2, 3] = 1  # The camera is behind the LiDAR, so (0, 0, 0) would project into its image.
    assert len(scan.xyz) == 100
    view = replace(create_view(), camera_from_lidar=camera_from_lidar)
    assert project_to_image(scan.xyz, view).index.tolist() == [50]


@pytest.mark.parametrize("overrides", [{}, {"fields": [], "point_step": 0, "height": 0}])
def test_a_cloud_without_points_is_valid(overrides):
    message = replace(create_cloud(xyz=np.empty((0, 3))), **overrides)
    assert decode_cloud(message).xyz.shape == (0, 3)
    assert not add_labels(message).data


@pytest.mark.parametrize(
    ("overrides", "text"),
    [
        ({"width": 201}, "2,400 bytes, which does not fit 201x1 points with point_step 12"),
        ({"width": 2**31, "height": 2**31}, "the limits are 10,000,000 points"),
        ({"point_step": 10}, "'z', at offset 8, overruns point_step 10"),
        ({"fields": create_cloud().fields[:2]}, "no field 'z'; found x, y"),
    ],
)
def test_the_error_for_a_malformed_cloud_gives_its_sizes(overrides, text):
    with pytest.raises(UgvsegError, match=text):
        decode_cloud(replace(create_cloud(), **overrides))


def test_values_that_are_not_ids_match_no_class():
    message = create_cloud(xyz=POINTS[:4], class_id=np.array([3, -1, np.nan, 3.5], "f4"))
    assert decode_classes(message, LabelField("class_id", {})).ids.tolist() == [3, *[2**32 - 1] * 3]


def test_a_real_cloud_with_an_unaligned_float64(data):
    message = ros.deserialize_message((data / "bags" / "cloud_step26.cdr").read_bytes(), ros.CLOUD)
    expected = message.data.reshape(-1, 26)
    np.testing.assert_array_equal(decode_cloud(message).xyz, expected[:, :12].copy().view("f4"))
    output_rows = np.frombuffer(add_labels(message).data, "u1").reshape(-1, 36)
    np.testing.assert_array_equal(output_rows[:, :26], expected)
