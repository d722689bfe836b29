"""A buffer of TF and odometry, with interpolation and bounded extrapolation."""

from bisect import bisect_left
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ugvseg.errors import UgvsegError
from ugvseg.sensors.geometry import Matrix, from_quaternion, interpolate_pose, invert_transform
from ugvseg.sensors.messages import RosMessage, get_stamp_ns, normalize_frame_id

HISTORY_NS = 5_000_000_000
TIME_JUMP_NS = 1_000_000_000
"""A stamp more than this before a link's latest indicates a time jump, not a late message."""
MAX_EXTRAPOLATION_NS = 250_000_000
MIN_VELOCITY_INTERVAL_NS = 50_000_000
"""Extrapolating from samples that are closer in time than this would amplify their noise."""
MAX_SAMPLE_COUNT = 5_000
MAX_FRAME_COUNT = 2_000
MAX_LISTED_LINKS = 8
BASE_FRAME_NAMES = ("base_footprint", "base_link")

Stamps = NDArray[np.int64]
Pose = tuple[float, ...]
"""x, y, z, qx, qy, qz, qw."""


class TransformSample(NamedTuple):
    """The transform parent_from_child at one stamp."""

    parent: str
    child: str
    stamp_ns: int
    pose: Pose


class LinkStatus(NamedTuple):
    """The most recent state of a dynamic transform."""

    child: str
    latest_stamp_ns: int
    period_ns: int
    """The interval between the last two samples, or 0 if there is only one."""


def parse_tf_message(message: RosMessage) -> list[TransformSample]:
    return [
        _create_sample(entry, entry.child_frame_id, entry.transform.translation, entry.transform.rotation)
        for entry in message.transforms
    ]


def parse_odometry(message: RosMessage) -> TransformSample:
    pose = message.pose.pose
    return _create_sample(message, message.child_frame_id or "base_link", pose.position, pose.orientation)


def _create_sample(message: RosMessage, child: str, position: RosMessage, rotation: RosMessage) -> TransformSample:
    pose = (position.x, position.y, position.z, rotation.x, rotation.y, rotation.z, rotation.w)
    parent = normalize_frame_id(message.header.frame_id)
    return TransformSample(parent, normalize_frame_id(child), get_stamp_ns(message), pose)


@dataclass
class _Link:
    """An edge of the TF tree: either one static transform, or samples in stamp order."""

    parent: str
    child: str
    static_transform: Matrix | None = None
    stamps_ns: list[int] = field(default_factory=list)
    poses: list[Pose] = field(default_factory=list)

    @property
    def is_static(self) -> bool:
        return self.static_transform is not None

    def insert_sample(self, sample: TransformSample) -> None:
        start = bisect_left(self.stamps_ns, sample.stamp_ns)
        is_duplicate = start < len(self.stamps_ns) and self.stamps_ns[start] == sample.stamp_ns
        stop = start + 1 if is_duplicate else start
        self.stamps_ns[start:stop] = [sample.stamp_ns]
        self.poses[start:stop] = [sample.pose]
        expired_count = min(bisect_left(self.stamps_ns, self.stamps_ns[-1] - HISTORY_NS), len(self.poses) - 2)
        discard_count = max(expired_count, len(self.poses) - MAX_SAMPLE_COUNT, 0)
        del self.stamps_ns[:discard_count]
        del self.poses[:discard_count]

    def get_status(self) -> LinkStatus:
        last_stamps_ns = self.stamps_ns[-2:]
        return LinkStatus(self.child, last_stamps_ns[-1], last_stamps_ns[-1] - last_stamps_ns[0])

    def create_snapshot(self) -> "_Link":
        return self if self.is_static else replace(self, stamps_ns=self.stamps_ns[:], poses=self.poses[:])

    def compute_transforms(self, stamps_ns: Stamps) -> Matrix:
        if self.static_transform is not None:
            return self.static_transform
        poses = np.array([self._compute_pose(query_ns) for query_ns in stamps_ns.tolist()])
        return from_quaternion(poses[:, :3], poses[:, 3:])

    def compute_inverse_transforms(self, stamps_ns: Stamps) -> Matrix:
        return self._static_inverse if self.is_static else invert_transform(self.compute_transforms(stamps_ns))

    @cached_property
    def _static_inverse(self) -> Matrix:
        return invert_transform(self.compute_transforms(np.empty(0, np.int64)))

    def _compute_pose(self, query_ns: int) -> list[float]:
        stamps_ns = self.stamps_ns
        last = len(stamps_ns) - 1
        insertion_index = bisect_left(stamps_ns, query_ns)
        if insertion_index == 0:
            other = min(bisect_left(stamps_ns, stamps_ns[0] + MIN_VELOCITY_INTERVAL_NS), last)
            return self._extrapolate_pose(0, other, query_ns)
        if insertion_index > last:
            other = max(bisect_left(stamps_ns, stamps_ns[last] - MIN_VELOCITY_INTERVAL_NS) - 1, 0)
            return self._extrapolate_pose(last, other, query_ns)
        return self._interpolate_pose(insertion_index, insertion_index - 1, query_ns)

    def _extrapolate_pose(self, nearest: int, other: int, query_ns: int) -> list[float]:
        offset_ns = query_ns - self.stamps_ns[nearest]
        interval_ns = abs(self.stamps_ns[nearest] - self.stamps_ns[other])
        # A low-rate link, such as a SLAM correction, remains valid until it has missed two updates.
        if abs(offset_ns) > max(MAX_EXTRAPOLATION_NS, min(2 * interval_ns, HISTORY_NS)):
            has_one_sample = len(self.stamps_ns) == 1
            suggestion = (
                "if it is static, publish it on /tf_static" if has_one_sample else "check its publisher and clock"
            )
            raise UgvsegError(
                f"the nearest transform from {self.child} to {self.parent} is {abs(offset_ns) / 1e9:.2f} s "
                f"{'older' if offset_ns > 0 else 'newer'} than the data; {suggestion}"
            )
        clamped_offset_ns = max(-MAX_EXTRAPOLATION_NS, min(offset_ns, MAX_EXTRAPOLATION_NS))
        return self._interpolate_pose(nearest, other, self.stamps_ns[nearest] + clamped_offset_ns)

    def _interpolate_pose(self, first: int, second: int, query_ns: int) -> list[float]:
        interval_ns = self.stamps_ns[second] - self.stamps_ns[first]
        fraction = (query_ns - self.stamps_ns[first]) / interval_ns if interval_ns else 0.0
        return interpolate_pose(self.poses[first], self.poses[second], fraction)


class TransformBuffer:
    """The last `HISTORY_NS` of the TF tree. Odometry is stored separately, and connects frames that TF does not."""

    def __init__(self) -> None:
        self._tf_links: dict[str, _Link] = {}
        """By child frame, as is `_odometry_links`."""
        self._odometry_links: dict[str, _Link] = {}

    def add_sample(self, sample: TransformSample, *, static: bool = False, odometry: bool = False) -> None:
        """Store a sample. A time jump or a new parent resets its link."""
        parent, child, _, pose = sample
        links = self._odometry_links if odometry else self._tf_links
        is_finite = all(abs(value) < 1e9 for value in pose)
        has_unit_quaternion = abs(sum(value * value for value in pose[3:]) - 1) <= 0.1
        if not (is_finite and has_unit_quaternion) or parent == child:
            raise UgvsegError(f"the transform from {child!r:.80} to {parent!r:.80} is invalid: {pose}")
        if child not in links and len(links) >= MAX_FRAME_COUNT:
            raise UgvsegError(f"TF has more than {MAX_FRAME_COUNT:,} frames; {child!r:.80} is ignored")
        if static:
            links[child] = _Link(parent, child, from_quaternion(pose[:3], pose[3:]))
            return
        link = links.get(child)
        if not link or link.parent != parent or link.is_static or self.is_time_jump(sample, odometry=odometry):
            links[child] = _Link(parent, child)
        links[child].insert_sample(sample)

    def is_time_jump(self, sample: TransformSample, *, odometry: bool = False) -> bool:
        links = self._odometry_links if odometry else self._tf_links
        link = links.get(sample.child)
        return bool(link and link.stamps_ns and sample.stamp_ns < link.stamps_ns[-1] - TIME_JUMP_NS)

    def discard_newer_than(self, limit_ns: int) -> None:
        """Remove the dynamic links that have a sample stamped after `limit_ns`."""
        for links in (self._tf_links, self._odometry_links):
            for child, link in list(links.items()):
                if link.stamps_ns and link.stamps_ns[-1] > limit_ns:
                    del links[child]

    def create_snapshot(self) -> "TransformBuffer":
        """A copy that another thread may read while this buffer is updated."""
        snapshot = TransformBuffer()
        snapshot.complete_from(self)
        return snapshot

    def complete_from(self, newer: "TransformBuffer") -> None:
        """Add the links that only `newer` has, and its static links, which are valid at all times."""
        for links, newer_links in ((self._tf_links, newer._tf_links), (self._odometry_links, newer._odometry_links)):
            for child, link in newer_links.items():
                if child not in links or link.is_static:
                    links[child] = link.create_snapshot()

    def look_up_transforms(self, target: str, source: str, stamps_ns: Stamps) -> Matrix:
        """target_from_source at each stamp, (len(stamps_ns), 4, 4)."""
        if not self.is_connected(target, source):
            link = self._find_odometry_link(target, source)
            if link is None:
                raise UgvsegError(f"no transform links {source!r:.80} to {target!r:.80}; {self._describe_tree()}")
            target_from_parent = self.look_up_transforms(target, link.parent, stamps_ns)
            target_from_child = target_from_parent @ link.compute_transforms(stamps_ns)
            return target_from_child @ self.look_up_transforms(link.child, source, stamps_ns)
        target_path, source_path = self._find_paths_to_common_ancestor(target, source)
        factors = [self._tf_links[frame].compute_inverse_transforms(stamps_ns) for frame in target_path[:-1]]
        factors += [self._tf_links[frame].compute_transforms(stamps_ns) for frame in reversed(source_path[:-1])]
        matrices = np.empty((len(stamps_ns), 4, 4))
        matrices[:] = reduce(np.matmul, factors) if factors else np.eye(4)
        return matrices

    def look_up_transform(self, target: str, source: str, query_ns: int) -> Matrix:
        """target_from_source at one stamp."""
        return np.asarray(self.look_up_transforms(target, source, np.array([query_ns]))[0])

    def get_dynamic_links(self, target: str, source: str) -> list[LinkStatus]:
        """The dynamic links that `look_up_transforms` reads; empty if the frames are not connected."""
        if self.is_connected(target, source):
            paths = self._find_paths_to_common_ancestor(target, source)
            links = [self._tf_links[frame] for path in paths for frame in path[:-1]]
            return [link.get_status() for link in links if not link.is_static]
        odometry_link = self._find_odometry_link(target, source)
        if odometry_link is None:
            return []
        return [
            *self.get_dynamic_links(target, odometry_link.parent),
            odometry_link.get_status(),
            *self.get_dynamic_links(odometry_link.child, source),
        ]

    def find_path_to_root(self, frame: str) -> list[str]:
        """`frame`, its parent, and so on to the root. If the tree has a cycle, no frame is repeated."""
        path = {frame: None}
        link = self._tf_links.get(frame)
        while link and link.parent not in path:
            path[link.parent] = None
            link = self._tf_links.get(link.parent)
        return list(path)

    def find_chain(self, start: str, end: str) -> list[str]:
        """The frames on the path from `start` to `end`; only those two if TF does not connect them."""
        if not self.is_connected(start, end):
            return [start, end]
        start_path, end_path = self._find_paths_to_common_ancestor(start, end)
        return [*start_path, *reversed(end_path[:-1])]

    def is_connected(self, first: str, second: str) -> bool:
        return not set(self.find_path_to_root(first)).isdisjoint(self.find_path_to_root(second))

    def list_children(self, frame: str) -> list[str]:
        return [child for child, link in self._tf_links.items() if link.parent == frame]

    def find_base_frame(self, lidar_frame: str) -> str | None:
        """A frame with one of `BASE_FRAME_NAMES`: an ancestor of the LiDAR, or else a static child of an ancestor."""
        ancestors = self.find_path_to_root(lidar_frame)
        children = [child for child, link in self._tf_links.items() if link.parent in ancestors and link.is_static]
        candidates = ancestors + children
        base_frames = (frame for name in BASE_FRAME_NAMES for frame in candidates if _strip_prefix(frame) == name)
        return next(base_frames, None)

    def find_odometry_frame(self, lidar_frame: str) -> str | None:
        """A fixed frame in which poses are continuous. The root is only a fallback, because `map` is discontinuous."""
        frames = self._list_fixed_frames(lidar_frame)
        root = frames[-1] if frames else None
        return next((frame for frame in frames if "odom" in frame), root)

    def find_map_frame(self, lidar_frame: str) -> str | None:
        """The fixed frame with the least drift. `earth` is excluded, because its z axis is not up."""
        frames = [frame for frame in self._list_fixed_frames(lidar_frame) if frame != "earth"]
        root = frames[-1] if frames else None
        return next((frame for frame in frames if _strip_prefix(frame) == "map"), root)

    def _find_odometry_link(self, target: str, source: str) -> _Link | None:
        for link in self._odometry_links.values():
            if self.is_connected(target, link.parent) and self.is_connected(link.child, source):
                return link
        return None

    def _find_paths_to_common_ancestor(self, first: str, second: str) -> tuple[list[str], list[str]]:
        """The path from each frame to their lowest common ancestor, inclusive."""
        first_path = self.find_path_to_root(first)
        second_path = self.find_path_to_root(second)
        second_frames = set(second_path)
        ancestor = next(frame for frame in first_path if frame in second_frames)
        return first_path[: first_path.index(ancestor) + 1], second_path[: second_path.index(ancestor) + 1]

    def _list_fixed_frames(self, lidar_frame: str) -> list[str]:
        """The ancestors of the base frame relative to which the robot moves, nearest first."""
        path = self.find_path_to_root(lidar_frame)
        base_indices = [index for index, frame in enumerate(path) if _strip_prefix(frame) in BASE_FRAME_NAMES]
        for index in range(max(base_indices, default=0), len(path) - 1):
            if not self._tf_links[path[index]].is_static:
                return path[index + 1 :]
        odometry_paths = (self.find_path_to_root(link.parent) for link in self._odometry_links.values())
        return next(odometry_paths, [])

    def _describe_tree(self) -> str:
        links = [f"{link.parent:.60} > {child:.60}" for child, link in self._tf_links.items()]
        summary = f"TF has {', '.join(links[:MAX_LISTED_LINKS])}" if links else "TF is empty"
        if len(links) > MAX_LISTED_LINKS:
            summary += f" and {len(links) - MAX_LISTED_LINKS} more"
        return f"{summary}; correct the frame's name, or publish the missing link (on /tf_static if it is static)"


def _strip_prefix(frame: str) -> str:
    return frame.rpartition("/")[2]
