import numpy as np
import pytest
from support.sensors import create_pose

from ugvseg.errors import UgvsegError
from ugvseg.logs.poses import read_poses

TUM = "# t x y z q\n10 500000.001 5400000.002 0 0 0 0 1\n\n11 500002.001 5400000.002 0 0 0 -0.70711 -0.70711\n"


@pytest.mark.parametrize(
    "content",
    [TUM.encode(), TUM.replace("\n", "\r\n").encode("utf-8-sig"), TUM.replace(" ", ",").encode(), TUM.encode("utf-16")],
)
def test_tum_poses_are_interpolated_with_any_encoding_line_ending_or_separator(tmp_path, content):
    (tmp_path / "poses").write_bytes(content)
    poses = read_poses(tmp_path / "poses")
    expected = create_pose(500_001.001, 5_400_000.002, yaw=np.pi / 4)
    np.testing.assert_allclose(poses.get_pose(0, 10_500_000_000), expected, atol=1e-6, rtol=0)
    assert (poses.get_pose(0, 9_999_000_000)[0, 3], poses.get_pose(0, 12 * 10**9)) == (500_000.001, None)


@pytest.mark.parametrize(
    ("content", "text"),
    [
        ("", "is empty"),
        ("1 2 3", "line 1: expected 12 or 16 or 8 finite numbers"),
        ("time,x,y,z,qx,qy,qz,qw\n" + TUM, "line 1: .* put # before a header line"),
        (TUM + "12 0 0 nan 0 0 0 1", "line 5: expected 8 finite numbers"),
        ("1 0 0 0 1 0 0 0 1 5 6 7", "pose 1 is not a rotation"),
        ("1700000000000000000 0 0 0 0 0 0 1", "stamps must be in seconds"),
    ],
)
def test_an_invalid_pose_file_is_reported(tmp_path, content, text):
    (tmp_path / "poses").write_text(content)
    with pytest.raises(UgvsegError, match=text):
        read_poses(tmp_path / "poses")
