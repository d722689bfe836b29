"""One frame, from a scan and its images to labels and obstacles. Logs and live topics both use this pipeline."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ldls_node.backends.cpu.hazards import compile_hazard_kernels
from ldls_node.backends.protocol import Backend, FrameGeometry
from ldls_node.backends.recovery import BackendSupervisor
from ldls_node.constants import DEFAULT, Constants
from ldls_node.fingerprints import compute_fingerprints
from ldls_node.result import FrameResult, Segmentation, StageTimes
from ldls_node.settings import MAX_SETTINGS, MIN_SETTINGS, Settings
from ldls_node.step_sizes import compute_step_sizes
from ldls_node.surround.unary_scores import Surround, SurroundInputs
from ldls_node.surround.voxels import calibrate_lidar_confidence
from ldls_node.sweep import sweep_settings
from ldls_node.terrain.obstacles import ObstacleRules, find_obstacles
from ldls_node.unary_scores import ScoreTable, compute_score_tables
from ldls_node.warmup import WARMUP_SETTINGS, WarmupTracker, create_synthetic_frames
from ugvseg.classes import UNLABELLED
from ugvseg.frame import Frame
from ugvseg.geometry.ground import estimate_ground, level_frame
from ugvseg.geometry.projection import compute_return_mask
from ugvseg.networks.camera.focal_scale import FocalScaleTracker
from ugvseg.networks.model import Model
from ugvseg.threads import ThreadPool

DEFAULT_OBSTACLE_RULES = ObstacleRules()


@dataclass(frozen=True)
class FrameSettings:
    """One snapshot of everything that may change between frames."""

    settings: Settings = MAX_SETTINGS
    surround: bool = False
    """Also use the LiDAR network and the cache of earlier frames' labels, so that every return is labelled."""
    obstacles: bool = True


class Segmenter:
    """A model on a device. Only the thread that creates it may use it."""

    def __init__(
        self,
        model: Model,
        device: str = "auto",
        constants: Constants = DEFAULT,
        surround: bool = False,
        obstacle_rules: ObstacleRules = DEFAULT_OBSTACLE_RULES,
    ) -> None:
        self.model = model
        self.classes = model.classes
        self.constants = constants
        self.fingerprints = compute_fingerprints(model, constants)
        self.drivable_labels = obstacle_rules.get_drivable_labels(model.classes)
        self._obstacle_rules = obstacle_rules
        self._default_surround = surround
        self._focal_scales = FocalScaleTracker(model.card)
        self._warmup = WarmupTracker(self._focal_scales)
        self._is_surround_active = False
        self._set_surround_active(surround)
        with ExitStack() as resources:
            thread_pool = resources.enter_context(closing(ThreadPool()))
            self._supervisor = resources.enter_context(
                closing(BackendSupervisor(device, model, constants, thread_pool))
            )
            self._resources = resources.pop_all()

    @property
    def device(self) -> str:
        """`cpu` or `cuda`. It changes if the device `auto` falls back to the CPU."""
        return self._supervisor.device

    @property
    def description(self) -> str:
        """The device and the camera network's runtime."""
        return self._supervisor.description

    @property
    def surround(self) -> bool:
        """Whether `segment` and `sweep_settings` use surround. `process_frame` reads its `FrameSettings` instead."""
        return self._default_surround

    def process_frame(
        self, frame: Frame, frame_settings: FrameSettings, score_tables: Sequence[ScoreTable] = ()
    ) -> FrameResult:
        """If labelling fails, the result has the error, no labels, and the obstacles that geometry alone detects.

        `score_tables` are diffused together with the frame's own sources of unary scores.
        """
        settings = frame_settings.settings
        self._warmup.record_frame()
        try:
            with self._supervisor.use_backend() as backend:
                frame = self._load_frame(backend, frame, frame_settings)
                backend.segment_images(settings.image_ratio, self._focal_scales.update_scales(frame.views))
                geometry = self._compute_geometry(backend, frame_settings)
                surround_inputs = self._select_points(backend, frame, geometry, score_tables)
                backend.find_neighbours(settings.lidar_ratio, settings.num_knn, settings.num_knn_post)
                backend.compute_unary_scores()
                backend.build_graph(settings.num_knn)
                backend.diffuse_labels(compute_step_sizes(settings.max_iterations, settings.num_knn, self.constants))
                segmentation = self._read_labels(backend, settings, surround_inputs)
                obstacles = self._find_obstacles(backend, geometry, segmentation, frame_settings)
                times = backend.clock.get_times()
        except Exception as error:
            return self._process_without_labels(frame, frame_settings, error)
        self._supervisor.record_success()
        return FrameResult(replace(segmentation, times=times), obstacles)

    def segment(
        self, frame: Frame, settings: Settings = MAX_SETTINGS, score_tables: Sequence[ScoreTable] = ()
    ) -> Segmentation:
        """Labels without obstacles. It raises if labelling fails."""
        frame_settings = FrameSettings(settings, self.surround, obstacles=False)
        return self.process_frame(frame, frame_settings, score_tables).raise_on_error().segmentation

    def look_up_labels(self, frame: Frame, settings: Settings = MAX_SETTINGS) -> Segmentation:
        """Pixel lookup with no diffusion, as a baseline. Of the settings, only `image_ratio` applies."""
        with self._supervisor.use_backend() as backend:
            backend.load_frame(frame, self._obstacle_rules.max_slope)
            backend.segment_images(settings.image_ratio, self._focal_scales.update_scales(frame.views))
            backend.select_points(())
            labels, confidence = backend.look_up_labels()
            times = backend.clock.get_times()
        self._supervisor.record_success()
        for table in compute_score_tables(frame, self.classes):
            has_only_table_scores = (
                (labels == UNLABELLED) & (table.point_rows >= 0) & compute_return_mask(frame.scan.xyz)
            )
            labels[has_only_table_scores] = table.scores.argmax(axis=1)[table.point_rows[has_only_table_scores]] + 1
            confidence[has_only_table_scores] = 1
        return Segmentation(labels, confidence, times)

    def sweep_settings(self, frame: Frame, grid: Iterable[Settings]) -> Iterator[tuple[Settings, NDArray[np.uint32]]]:
        """The non-zero labels that `segment` would return under each setting. The label cache is not updated."""
        frame_settings = FrameSettings(surround=self.surround, obstacles=False)
        labelled_indices = None
        with self._supervisor.use_backend() as backend:
            frame = self._load_frame(backend, frame, frame_settings)
            geometry = self._compute_geometry(backend, frame_settings)
            surround_inputs = self._select_points(backend, frame, geometry)
            focal_scales = self._focal_scales.update_scales(frame.views)
            for settings, (labels, confidence) in sweep_settings(backend, grid, self.constants, focal_scales):
                if surround_inputs:
                    surround_inputs.propagate_labels(labels, confidence)
                if labelled_indices is None:
                    labelled_indices = np.flatnonzero(labels != UNLABELLED)
                yield settings, labels[labelled_indices]

    def compile_kernels(self) -> None:
        """Run every stage on synthetic frames, so that neither the first frame nor enabling surround has to."""
        compile_hazard_kernels(self.classes)
        # A GPU's runtime builds an engine per image size, which a synthetic image would never reuse.
        frames = create_synthetic_frames(with_camera=self.device == "cpu")
        for surround in (False, True) if self.model.lidar else (False,):
            for frame in frames:
                self.process_frame(frame, FrameSettings(MIN_SETTINGS, surround)).raise_on_error()
        self.look_up_labels(frames[0], MIN_SETTINGS)
        estimate_ground(level_frame(frames[0]))  # After a GPU fault, the obstacles need the CPU's ground kernels.
        self.warm_up(frames[0])

    def needs_warmup(self, frame: Frame) -> bool:
        """True for a new camera, image size or focal scale, and after a GPU restart.

        A failed warm-up is retried with back-off.
        """
        return self._warmup.needs_warmup(frame, self._supervisor.fault_count)

    def warm_up(self, frame: Frame) -> None:
        """Run every network input size for this frame's cameras, so that no change of settings is slow."""
        frame_settings = FrameSettings(MAX_SETTINGS, self.surround)
        try:
            with self._supervisor.use_backend() as backend:
                loaded_frame = self._load_frame(backend, frame, frame_settings)
                geometry = self._compute_geometry(backend, frame_settings)
                surround_inputs = self._select_points(backend, loaded_frame, geometry)
                focal_scales = self._focal_scales.update_scales(loaded_frame.views)
                for settings in WARMUP_SETTINGS:
                    list(sweep_settings(backend, [settings], self.constants, focal_scales))
                segmentation = self._read_labels(backend, MAX_SETTINGS, surround_inputs)
                self._find_obstacles(backend, geometry, segmentation, frame_settings)
        except Exception:
            self._warmup.record_failure()
            raise
        self._warmup.record_success(frame, self._supervisor.fault_count)
        self.forget()

    def forget(self) -> None:
        """Clear the cache of earlier frames' labels, as between logs. A jump in the scans' stamps also clears it."""
        if self._is_surround_active:
            self._surround.clear_state()

    def close(self) -> None:
        self._resources.close()

    def __enter__(self) -> "Segmenter":
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()

    @cached_property
    def _surround(self) -> Surround:
        """Loaded on first use, because a model need not have a LiDAR network."""
        return Surround(self.model, self.constants)

    def _set_surround_active(self, is_active: bool) -> None:
        if is_active and not self._is_surround_active:
            self._surround.clear_state()
        self._is_surround_active = is_active

    def _load_frame(self, backend: Backend, frame: Frame, frame_settings: FrameSettings) -> Frame:
        self._set_surround_active(frame_settings.surround)
        if frame_settings.surround:
            frame = self._surround.prepare_frame(frame)
        backend.load_frame(frame, self._obstacle_rules.max_slope)
        return frame

    def _compute_geometry(self, backend: Backend, frame_settings: FrameSettings) -> FrameGeometry | None:
        """None if no stage on the host needs it."""
        if not (frame_settings.surround or frame_settings.obstacles):
            return None
        geometry = backend.compute_geometry(with_voxels=frame_settings.surround)
        backend.clock.record_stage("surround_ms" if frame_settings.surround else "terrain_ms")
        return geometry

    def _select_points(
        self, backend: Backend, frame: Frame, geometry: FrameGeometry | None, extra_tables: Sequence[ScoreTable] = ()
    ) -> SurroundInputs | None:
        """Pass the host's unary scores to the backend, with surround's if the geometry has voxels."""
        score_tables = compute_score_tables(frame, self.classes, extra_tables)
        surround_inputs = None
        if geometry and geometry.voxels:
            surround_inputs = self._surround.compute_unary_scores(frame, geometry, score_tables)
            score_tables.append(surround_inputs.score_table)
            backend.clock.record_stage("surround_ms")
        backend.select_points(score_tables)
        return surround_inputs

    def _read_labels(
        self, backend: Backend, settings: Settings, surround_inputs: SurroundInputs | None
    ) -> Segmentation:
        labels, confidence = backend.read_labels(settings.num_knn_post)
        if surround_inputs is None:
            return Segmentation(labels, confidence, StageTimes())
        surround_inputs.propagate_labels(labels, confidence)
        self._surround.update_label_cache(surround_inputs, labels, confidence)
        calibrate_lidar_confidence(surround_inputs.source, confidence)
        backend.clock.record_stage("surround_ms")
        return Segmentation(labels, confidence, StageTimes(), surround_inputs.source)

    def _find_obstacles(
        self,
        backend: Backend,
        geometry: FrameGeometry | None,
        segmentation: Segmentation,
        frame_settings: FrameSettings,
    ) -> NDArray[np.bool_] | None:
        if not (geometry and frame_settings.obstacles):
            return None
        obstacles = find_obstacles(geometry.ground, segmentation, self.drivable_labels, self._obstacle_rules)
        backend.clock.record_stage("terrain_ms")
        return obstacles

    def _process_without_labels(self, frame: Frame, frame_settings: FrameSettings, error: Exception) -> FrameResult:
        """This uses no backend, so it also works after a GPU fault."""
        point_count = len(frame.scan.xyz)
        source = np.zeros(point_count, np.uint8) if frame_settings.surround else None
        unlabelled = Segmentation(
            np.zeros(point_count, np.uint32), np.zeros(point_count, np.float32), StageTimes(), source
        )
        if not frame_settings.obstacles:
            return FrameResult(unlabelled, None, error)
        ground = estimate_ground(level_frame(frame), self._obstacle_rules.max_slope)
        obstacles = find_obstacles(ground, unlabelled, self.drivable_labels, self._obstacle_rules)
        return FrameResult(unlabelled, obstacles, error)
