"""Label diffusion in NumPy, SciPy and OpenCV: the test oracle for both devices, and the benchmarks' baseline."""

from typing import NamedTuple

import cv2
import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial import cKDTree
from scipy.special import expit, softmax
from support.reference_ground import estimate_ground

from ldls_node.backends.cpu import hazards
from ldls_node.constants import (
    CLASS_FREQUENCY_OFFSET,
    GROUND_HEIGHT_M,
    GROUND_HEIGHT_SCALE_M,
    GROUND_SUPPORT,
    MAX_EXPONENT,
    MIN_OBSERVATION_WEIGHT,
    MIN_ON_GROUND_PROBABILITY,
    MIN_VISIBILITY,
)
from ugvseg.geometry.ground import find_up_direction
from ugvseg.geometry.levelling import compute_level_from_lidar
from ugvseg.geometry.projection import MAX_RANGE_M, compute_depth_cell_px


class Surfels(NamedTuple):
    xyz: np.ndarray
    ground_probability: np.ndarray
    normals: np.ndarray | None = None


def segment_frame(frame, logits, classes, settings, constants):
    """Every point's label and confidence. `logits` has one (height, width, classes) array per view."""
    observed_scores = sum_observed_scores(frame, logits, classes, constants)
    scan_indices, unary_scores, ground_probability = apply_priors(frame, observed_scores, classes, constants)
    xyz = frame.scan.xyz[scan_indices]
    is_in_a = select_subset_a(scan_indices, settings.lidar_ratio, constants.split_seed)
    is_in_b = ~is_in_a
    scores = unary_scores.copy()
    if is_in_a.any():
        tree = cKDTree(xyz[is_in_a])
        neighbours = move_self_first(find_neighbours(tree, xyz[is_in_a], settings.num_knn + 1))
        normals = fit_normals(xyz[is_in_a], neighbours) if constants.plane_edge else None
        surfels_a = Surfels(xyz[is_in_a], ground_probability[is_in_a], normals)
        weights = compute_edge_weights(surfels_a, surfels_a, neighbours, constants)
        sources = unary_scores[is_in_a] * (1 + constants.inflow_growth * weights[:, 1:].sum(1, keepdims=True))
        row_sums = weights.sum(1, keepdims=True) + sources.sum(1, keepdims=True)
        weight_matrix = build_sparse_matrix(weights / row_sums, neighbours, tree.n)
        scores[is_in_a] = diffuse_scores(weight_matrix, sources / row_sums, settings.max_iterations)
        if is_in_b.any():
            surfels_b = Surfels(xyz[is_in_b], ground_probability[is_in_b])
            neighbours = find_neighbours(tree, surfels_b.xyz, settings.num_knn_post)
            weights = compute_edge_weights(surfels_b, surfels_a, neighbours, constants)
            scores[is_in_b] *= 1 + constants.inflow_growth * weights.sum(1, keepdims=True)
            scores[is_in_b] += build_sparse_matrix(weights, neighbours, tree.n) @ scores[is_in_a]

    labels = np.zeros(len(frame.scan.xyz), np.uint32)
    labels[scan_indices] = scores.argmax(1) + 1
    odds_against = np.maximum(scores.sum(1) / scores.max(1) - 1, 1e-6)
    confidence = np.zeros(len(frame.scan.xyz), np.float32)
    confidence[scan_indices] = expit(constants.confidence_bias - constants.confidence_gain * np.log(odds_against))

    if constants.hazard_points and len(scan_indices):
        scores = observed_scores[scan_indices]
        is_hazard = find_hazards(xyz, scores, ground_probability, classes, constants)
        is_erased = is_hazard & classes.on_ground[labels[scan_indices]] & (labels[scan_indices] != scores.argmax(1) + 1)
        labels[scan_indices[is_erased]] = scores[is_erased].argmax(1) + 1
        confidence[scan_indices[is_erased]] = compute_top_percent(scores[is_erased]) / 100
    return labels, confidence


def compute_top_percent(scores):
    return np.floor(100 * (scores.max(1) / scores.sum(1)).astype(float))


def find_hazards(xyz, scores, ground_probability, classes, constants):
    """The mask of the points in clusters with one confident, non-drivable label."""
    labels = scores.argmax(1) + 1
    percent = compute_top_percent(scores) * (scores.sum(1) >= MIN_OBSERVATION_WEIGHT * constants.window_weight)
    is_on_ground = ground_probability >= MIN_ON_GROUND_PROBABILITY
    is_confident = (percent >= hazards.MIN_FLAT_CLASS_PERCENT) & ~classes.drivable[labels]
    ground_majorities = np.bincount(labels, is_confident * np.where(is_on_ground, 1, -1), len(classes) + 1)
    is_flat_class = (classes.on_ground | (ground_majorities >= 0))[labels]
    is_candidate = is_confident & (is_flat_class | (is_on_ground & (percent >= hazards.MIN_SOLID_CLASS_PERCENT)))
    if not is_candidate.any():
        return is_candidate

    neighbours = find_neighbours(cKDTree(xyz), xyz[is_candidate], hazards.ADJACENT_COUNT + 1)
    starts = np.repeat(np.flatnonzero(is_candidate), neighbours.shape[1])
    ends = neighbours.ravel()
    is_edge = is_candidate[ends] & (labels[starts] == labels[ends])
    is_edge &= np.linalg.norm(xyz[starts] - xyz[ends], axis=1) <= hazards.MAX_ADJACENT_DISTANCE_M
    adjacency = sparse.coo_matrix((np.ones(is_edge.sum()), (starts[is_edge], ends[is_edge])), (len(xyz), len(xyz)))
    _, clusters = connected_components(adjacency, directed=False)
    return is_candidate & (np.bincount(clusters)[clusters] >= constants.hazard_points)


def sum_observed_scores(frame, logits, classes, constants):
    """Every point's scores from the cameras and the external labels."""
    xyz = frame.scan.xyz
    has_points = np.array([entry.has_points for entry in classes])
    scores = np.zeros((len(xyz), len(classes)), np.float32)
    for view, view_logits in zip(frame.views, logits, strict=True):
        scan_indices, uv, range_m = project_points(xyz, view)
        weight = np.full(len(scan_indices), constants.pixel_weight, np.float32)
        if constants.occlusion:
            weight *= np.maximum(compute_depth_ratio(uv, range_m, view.camera) ** constants.occlusion, MIN_VISIBILITY)
        scores[scan_indices] += weight[:, None] * sum_window_scores(view_logits, has_points, uv, view.camera, constants)
    if frame.inflow is not None:
        external_labels = classes.map_ids_to_labels(frame.inflow.ids, frame.inflow.ids_by_name).astype(int)
        scan_indices = np.flatnonzero(
            (external_labels > 0) & has_points[external_labels - 1] & compute_return_mask(xyz)
        )
        scores[scan_indices, external_labels[scan_indices] - 1] += constants.window_weight
    return scores


def apply_priors(frame, scores, classes, constants):
    """The scan indices of the points that have unary scores, those scores, and the points' ground probability."""
    scan_indices = np.flatnonzero(scores.any(1))
    scores = scores[scan_indices]
    has_priors = constants.ground_prior or constants.ground_edge or constants.balance or constants.hazard_points
    if not (len(scan_indices) and has_priors):
        return scan_indices, scores, np.zeros(len(scan_indices), np.float32)
    ground_probability = compute_ground_probability(frame, scan_indices)
    weighted_scores = scores * (scores.sum(0) / scores.sum() + CLASS_FREQUENCY_OFFSET) ** -constants.balance
    weighted_scores[:, classes.on_ground[1:]] *= np.exp(constants.ground_prior * (2 * ground_probability - 1))[:, None]
    return scan_indices, weighted_scores * (scores.sum(1) / weighted_scores.sum(1))[:, None], ground_probability


def compute_ground_probability(frame, scan_indices):
    return_indices = np.flatnonzero(compute_return_mask(frame.scan.xyz))
    level_xyz = frame.scan.xyz[return_indices] @ compute_level_from_lidar(find_up_direction(frame)).T
    rows = np.searchsorted(return_indices, scan_indices)
    height_m, support = np.array(estimate_ground(level_xyz), np.float32)[:, rows]
    ground_probability = expit((GROUND_HEIGHT_M - height_m) / GROUND_HEIGHT_SCALE_M)
    ground_probability *= np.interp(support, GROUND_SUPPORT, (0.5, 1))
    return ground_probability


def compute_return_mask(xyz):
    l1_norm = np.abs(xyz) @ np.ones(3, np.float32)
    return (l1_norm > 0) & (l1_norm < MAX_RANGE_M)


def project_points(xyz, view):
    camera = view.camera
    scan_indices = np.flatnonzero(compute_return_mask(xyz))
    optical_xyz = xyz[scan_indices] @ view.camera_from_lidar[:3, :3].T + view.camera_from_lidar[:3, 3]
    range_m = np.linalg.norm(optical_xyz, axis=1)
    is_in_cone = optical_xyz[:, 2] > np.cos(camera.max_angle_rad) * range_m
    scan_indices = scan_indices[is_in_cone]
    optical_xyz = optical_xyz[is_in_cone]
    range_m = range_m[is_in_cone]

    intrinsics = np.array([[camera.fx, 0, camera.cx], [0, camera.fy, camera.cy], [0, 0, 1]])
    distortion = np.array(camera.coefficients)
    identity_pose = np.zeros(3), np.zeros(3)
    if len(scan_indices) and camera.fisheye:
        uv = cv2.fisheye.projectPoints(optical_xyz[None], *identity_pose, intrinsics, distortion[:4])[0].reshape(-1, 2)
    elif len(scan_indices) and distortion.any():
        uv = cv2.projectPoints(optical_xyz, *identity_pose, intrinsics, distortion)[0].reshape(-1, 2)
    else:
        uv = optical_xyz @ intrinsics[:2].T / optical_xyz[:, 2:]

    is_inside = ((uv > -0.5) & (uv < (camera.width - 0.501, camera.height - 0.501))).all(1)
    if view.body_mask is not None:
        columns, rows = (uv[is_inside] + 0.5).astype(int).T
        is_inside[is_inside] = ~view.body_mask[rows, columns]
    return scan_indices[is_inside], uv[is_inside].astype(np.float32), range_m[is_inside].astype(np.float32)


def compute_depth_ratio(uv, range_m, camera):
    columns, rows = ((uv.astype(float) + 0.5) / compute_depth_cell_px(camera)).astype(int).T
    depth_m = np.full((rows.max(initial=0) + 1, columns.max(initial=0) + 3), np.inf, np.float32)
    np.minimum.at(depth_m, (rows, columns + 1), range_m)
    return np.min([depth_m[rows, columns + offset] for offset in range(3)], axis=0) / range_m


def sum_window_scores(logits, has_points, uv, camera, constants):
    upsampled = cv2.resize(logits[..., has_points], (camera.width, camera.height))
    upsampled = upsampled.reshape(camera.height, camera.width, -1)
    argmax = None if constants.temperature else upsampled.argmax(2)
    columns, rows = (uv + 0.5).astype(int).T
    sums = np.zeros((len(uv), len(has_points)), np.float32)
    channels = np.flatnonzero(has_points)
    offsets = range(-constants.window_radius, constants.window_radius + 1)
    for v, u in ((rows + row_offset, columns + column_offset) for row_offset in offsets for column_offset in offsets):
        inside = np.flatnonzero((v >= 0) & (v < camera.height) & (u >= 0) & (u < camera.width))
        if argmax is None:
            sums[inside[:, None], channels] += softmax(upsampled[v[inside], u[inside]] / constants.temperature, axis=1)
        else:
            sums[inside, channels[argmax[v[inside], u[inside]]]] += 1
    return sums


def select_subset_a(scan_indices, lidar_ratio, seed):
    bits = scan_indices.astype(np.uint32) + np.uint32((seed + 1) * 0x3C6EF372 % 2**32)
    for _ in range(2):
        bits = (bits ^ (bits >> 16)) * np.uint32(0x45D9F3B)
    return (bits ^ (bits >> 16)) < lidar_ratio * 2.0**32


def find_neighbours(tree, xyz, k):
    k = min(k, tree.n)
    _, neighbours = tree.query(xyz, k, workers=-1)
    return neighbours.reshape(len(xyz), k)


def move_self_first(neighbours):
    """The tree may return an identical point before the query itself."""
    rows = np.arange(len(neighbours))
    neighbours[rows, (neighbours == rows[:, None]).argmax(1)] = neighbours[:, 0]
    neighbours[:, 0] = rows
    return neighbours


def fit_normals(xyz, neighbours):
    offsets = xyz[neighbours].astype(float)
    offsets -= offsets.mean(1, keepdims=True)
    covariance = offsets.transpose(0, 2, 1) @ offsets
    covariance += (1e-4 * np.trace(covariance, axis1=1, axis2=2) + 1e-12)[:, None, None] * np.diag([2, 3, 1])
    _, eigenvectors = np.linalg.eigh(covariance)
    return eigenvectors[:, :, 0].astype(np.float32)


def compute_edge_weights(queries, surfels_a, neighbours, constants):
    offsets = surfels_a.xyz[neighbours] - queries.xyz[:, None]
    cost = np.einsum("nki,nki->nk", offsets, offsets) / constants.sigma_m**2
    if constants.ground_edge:
        ground_difference = surfels_a.ground_probability[neighbours] - queries.ground_probability[:, None]
        cost += constants.ground_edge * ground_difference**2
    if constants.plane_edge:
        cost += constants.plane_edge * np.abs(np.einsum("nki,nki->nk", offsets, surfels_a.normals[neighbours]))
    return np.exp(-np.minimum(cost, MAX_EXPONENT))


def build_sparse_matrix(weights, neighbours, column_count):
    row_offsets = np.arange(len(neighbours) + 1) * neighbours.shape[1]
    shape = len(neighbours), column_count
    return sparse.csr_matrix((weights.ravel(), neighbours.ravel(), row_offsets), shape, np.float32)


def diffuse_scores(weight_matrix, sources, step_count):
    scores = np.zeros_like(sources)
    for _ in range(step_count):
        scores = weight_matrix @ scores + sources
    return scores
