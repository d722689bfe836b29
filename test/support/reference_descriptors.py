"""A NumPy and SciPy reference implementation of the LiDAR descriptors: the test oracle and the benchmark baseline."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial import cKDTree
from support import reference_diffusion, reference_ground

from ugvseg.geometry.levelling import compute_level_from_lidar
from ugvseg.networks.lidar.descriptors import COMPONENT_LEVEL_COUNT, LEVEL_COUNT, RING_COUNT, RING_WIDTH_M, SECTOR_COUNT
from ugvseg.networks.lidar.geometric_features import NOISE_STD_M, Z_VARIANCE
from ugvseg.networks.lidar.pyramid import GRID_SIZE, MAX_COORDINATE_M, MAX_GROUND_HEIGHT_M, MAX_SLICE, VOXEL_SIZE_M


def describe_scan(scan, up_vector):
    """Return each point's voxel index or -1, and the voxels' descriptors."""
    point_indices = np.flatnonzero(reference_diffusion.compute_return_mask(scan.xyz))
    xyz = scan.xyz[point_indices] @ compute_level_from_lidar(up_vector).T
    height_m, support = reference_ground.estimate_ground(xyz)
    brightness = compute_brightness(scan, point_indices, height_m)
    is_in_grid = (np.abs(xyz[:, :2]) < MAX_COORDINATE_M).all(1)
    point_indices, xyz, height_m, support, brightness = (
        values[is_in_grid] for values in (point_indices, xyz, height_m, support, brightness)
    )

    x, y, z = xyz.astype(float).T
    slice_indices = np.minimum(np.ceil((height_m - MAX_GROUND_HEIGHT_M) / VOXEL_SIZE_M), MAX_SLICE)
    grid_xy = np.c_[x, y] / VOXEL_SIZE_M + GRID_SIZE // 2
    coordinates, voxel_indices = find_unique_rows(np.c_[grid_xy, slice_indices].astype(int))
    terms = np.c_[np.ones(len(x)), x, y, z, x * x, y * y, z * z, x * y, x * z, y * z, brightness, brightness**2]
    moments = sum_by_group(voxel_indices, terms)
    moments /= moments[:, :1]

    level_features, max_z_m = zip(
        *(compute_level_features(coordinates, moments, level) for level in range(LEVEL_COUNT)), strict=True
    )
    last_points = np.zeros(len(coordinates), int)
    last_points[voxel_indices] = np.arange(len(voxel_indices))
    roughness = level_features[0][:, Z_VARIANCE]
    voxel_features = compute_voxel_features(
        coordinates, moments, height_m[last_points], support[last_points], roughness
    )
    distance_m = np.hypot(*moments[:, 1:3].T).clip(1)
    beam_z_m = distance_m * np.quantile(moments[:, 3] / distance_m, 0.995)
    headroom = np.c_[beam_z_m - moments[:, 3], beam_z_m - max_z_m[1]].clip(0, 4) ** 0.5

    scan_voxel_indices = np.full(len(scan.xyz), -1)
    scan_voxel_indices[point_indices] = voxel_indices
    return scan_voxel_indices, np.hstack([voxel_features, headroom, *level_features]).astype(np.float32)


def compute_brightness(scan, point_indices, height_m):
    if scan.intensity is None:
        return np.zeros(len(point_indices))
    is_sampled = point_indices % 16 == 0
    intensity = scan.intensity[point_indices]
    excess = (intensity - intensity[is_sampled].min()).clip(0)
    return excess / (excess + np.median(excess[is_sampled & (height_m < MAX_GROUND_HEIGHT_M) & (excess > 0)]))


def find_unique_rows(coordinates):
    keys = coordinates @ (GRID_SIZE * 64, 64, 1)
    _, first_indices, inverse_indices = np.unique(keys, return_index=True, return_inverse=True)
    return coordinates[first_indices], inverse_indices


def sum_by_group(groups, values):
    row_count = len(groups)
    membership = sparse.csr_matrix((np.ones(row_count), (groups, np.arange(row_count))))
    return membership @ values


def reduce_by_group(ufunc, groups, values):
    """`ufunc` is np.minimum or np.maximum."""
    result = np.full(groups.max() + 1, 1e9 if ufunc is np.minimum else -1e9)
    ufunc.at(result, groups, values)
    return result


def find_adjacent_pairs(coordinates):
    """Return the indices (2, pairs) of all ordered pairs within Chebyshev distance 1, including self-pairs."""
    pairs = cKDTree(coordinates).query_pairs(1, p=np.inf, output_type="ndarray")
    self_pairs = np.arange(len(coordinates)).repeat(2).reshape(-1, 2)
    return np.r_[pairs, pairs[:, ::-1], self_pairs].T


def compute_mean_and_covariance(sums):
    mean = sums[:, 1:4] / sums[:, :1]
    second_moments = sums[:, [4, 7, 8, 7, 5, 9, 8, 9, 6]].reshape(-1, 3, 3) / sums[:, :1, None]
    return mean, second_moments - mean[:, :, None] * mean[:, None]


def compute_level_features(fine_coordinates, fine_moments, level):
    """For each finest voxel, return its features at `level` and the maximum z of the adjacent columns."""
    coordinates, ancestors = find_unique_rows(
        np.c_[fine_coordinates[:, :2] >> level, -(-fine_coordinates[:, 2] >> level)]
    )
    moments = sum_by_group(ancestors, fine_moments)
    is_ground = coordinates[:, 2] == 0
    z_m = moments[:, 3] / moments[:, 0]
    # Offsetting the ground's slice index makes the ground adjacent only to itself.
    voxels, neighbours = find_adjacent_pairs(coordinates - np.outer(is_ground, (0, 0, 9)))
    sums = sum_by_group(voxels, moments[neighbours])
    neighbour_counts = np.bincount(voxels)

    mean, covariance = compute_mean_and_covariance(sums)
    covariance += NOISE_STD_M**2 * np.eye(3)
    determinant = np.linalg.det(covariance)
    adjugate = np.linalg.inv(covariance) * determinant[:, None, None]
    trace = np.trace(covariance, axis1=1, axis2=2)
    adjugate_trace = np.trace(adjugate, axis1=1, axis2=2)
    normal_products = adjugate / adjugate_trace[:, None, None]
    eigenvalues = np.c_[trace, adjugate_trace / trace, determinant / adjugate_trace]
    brightness = sums[:, 10] / sums[:, 0]
    column_features, min_z_m, max_z_m = compute_column_features(coordinates, z_m, level)
    shapes = np.c_[
        np.abs(np.c_[eigenvalues, covariance[:, 2, 2], 1 - normal_products[:, 2, 2]]) ** 0.25,
        brightness,
        np.abs(sums[:, 11] / sums[:, 0] - brightness**2) ** 0.5,
        neighbour_counts,
        column_features,
        (sums[:, 0] / neighbour_counts) ** 0.5,
    ]

    xy = fine_moments[:, 1:3]
    z = fine_moments[:, 3]
    offset = fine_moments[:, 1:4] - mean[ancestors]
    plane_dz = np.einsum("nk,nk->n", normal_products[ancestors, 2], offset)
    incidence = np.einsum("nj,njk,nk->n", xy, normal_products[ancestors, :2, :2], xy) / ((xy**2).sum(1) + 1e-3)
    radicands = np.c_[(offset[:, :2] ** 2).sum(1), z - min_z_m[ancestors], max_z_m[ancestors] - z, incidence]
    features = [
        shapes[ancestors],
        offset[:, 2],
        plane_dz / (np.abs(plane_dz) + 0.05),
        np.abs(radicands).clip(max=8) ** 0.5,
    ]

    if level < COMPONENT_LEVEL_COUNT:
        adjacency = sparse.csr_matrix((~is_ground[voxels], (voxels, neighbours)))
        adjacency.eliminate_zeros()
        _, components = connected_components(adjacency, directed=False)
        component_sums = sum_by_group(components, moments)
        _, component_covariance = compute_mean_and_covariance(component_sums)
        variances = np.abs(np.linalg.eigvalsh(component_covariance[:, :2, :2]))[:, ::-1]
        z_range_m = np.c_[reduce_by_group(np.minimum, components, z_m), reduce_by_group(np.maximum, components, z_m)]
        fine_components = components[ancestors]
        features.append(np.c_[variances.clip(max=9), component_sums[:, 0].clip(max=1000)][fine_components] ** 0.25)
        features.append(np.abs(z[:, None] - z_range_m[fine_components]).clip(max=8) ** 0.5)
    return np.column_stack(features), max_z_m[ancestors]


def compute_column_features(coordinates, z_m, level):
    """For each voxel, return four occupancy features of the 3x3 adjacent columns, and their minimum and maximum z."""
    column_coordinates, voxel_columns = find_unique_rows(coordinates * (1, 1, 0))
    columns, adjacent_columns = find_adjacent_pairs(column_coordinates)
    occupancy = sum_by_group(voxel_columns, np.eye(MAX_SLICE + 1)[coordinates[:, 2]])
    adjacent_occupancy = sum_by_group(columns, occupancy[adjacent_columns])
    is_occupied = adjacent_occupancy > 0
    ground_counts = adjacent_occupancy[:, 0]
    non_ground_counts = np.bincount(columns, occupancy[adjacent_columns, 1:].any(1))
    clearance_m = np.where(non_ground_counts, is_occupied[:, 1:].argmax(1) * VOXEL_SIZE_M * 2**level, 4).clip(max=4)
    features = np.c_[ground_counts, non_ground_counts, clearance_m, is_occupied.sum(1)]

    bottom_voxels = np.flatnonzero(np.diff(voxel_columns, prepend=-1))
    top_voxels = np.r_[bottom_voxels[1:], len(voxel_columns)] - 1
    min_z_m = reduce_by_group(np.minimum, columns, z_m[bottom_voxels][adjacent_columns])
    max_z_m = reduce_by_group(np.maximum, columns, z_m[top_voxels][adjacent_columns])
    return features[voxel_columns], min_z_m[voxel_columns], max_z_m[voxel_columns]


def compute_voxel_features(coordinates, moments, height_m, support, roughness):
    is_ground = coordinates[:, 2] == 0
    x, y, z = moments[:, 1:4].T
    pseudo_angle = 0.5 + np.copysign(0.25 - 0.25 * x / (np.abs(x) + np.abs(y) + 1e-9), y)
    sector = (pseudo_angle * SECTOR_COUNT).astype(int) % SECTOR_COUNT
    ring = (np.hypot(x, y) / RING_WIDTH_M).astype(int).clip(max=RING_COUNT - 2)
    cell_roughness, cell_obstacles = np.zeros((2, SECTOR_COUNT, RING_COUNT))
    np.maximum.at(cell_roughness, (sector, ring + 1), roughness * is_ground)
    np.maximum.at(cell_obstacles, (sector, ring + 1), ~is_ground & (height_m < 1) & (ring * RING_WIDTH_M >= 3))
    path_features = (
        np.maximum.accumulate(cell_roughness, 1),
        (cell_roughness - 0.14).clip(0).cumsum(1) ** 0.5,
        cell_obstacles.cumsum(1) ** 0.5,
    )
    return np.c_[
        height_m.clip(max=8) ** 0.5,
        support**0.5,
        is_ground,
        np.abs(moments[:, 6] - z * z) ** 0.25,
        moments[:, 10],
        np.abs(moments[:, 11] - moments[:, 10] ** 2) ** 0.5,
        np.stack(path_features, -1)[sector, ring],
    ]
