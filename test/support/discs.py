"""Reference implementations of disc selection, as oracle and baseline, and small logs with known uncertainty."""

import itertools

import numpy as np
from scipy import ndimage, optimize, sparse

from ugvseg.frame import Frame, Scan
from ugvseg.logs import open_log, write_kitti


def build_dense_coverage(cells, centres, radius_m, shape="disc"):
    """Return the coverage matrix z as booleans of shape (cells, centres)."""
    offsets = abs(cells[:, None] - centres[None])
    distances_m = offsets.max(axis=2) if shape == "square" else np.hypot(offsets[..., 0], offsets[..., 1])
    return distances_m <= radius_m


def solve_by_brute_force(z, information, disc_count):
    """Return the optimal value."""
    combinations = itertools.combinations(range(z.shape[1]), min(disc_count, z.shape[1]))
    return max(information[z[:, discs].any(axis=1)].sum() for discs in combinations)


def solve_reference_milp(z, information, disc_count, gap=0.0, integer=True):
    """Solve the paper's integer program with HiGHS, without any reduction. Return its value."""
    cell_count, centre_count = z.shape
    coverage_rows = sparse.hstack([-sparse.csr_matrix(z, dtype=float), sparse.eye(cell_count)])
    is_disc_variable = np.r_[np.ones(centre_count), np.zeros(cell_count)]
    result = optimize.milp(
        np.r_[np.zeros(centre_count), -information],
        constraints=[
            optimize.LinearConstraint(coverage_rows, ub=0),
            optimize.LinearConstraint(is_disc_variable[None], disc_count, disc_count),
        ],
        integrality=is_disc_variable * integer,
        bounds=optimize.Bounds(0, 1),
        options={"mip_rel_gap": gap},
    )
    return -result.fun


def generate_information_field(trajectory, cell_m, radius_m, rng):
    """Return the cells within `radius_m` of `trajectory`, and their information.

    The information is a log-normal field smoothed over 12 m, times exponential noise. It decays with the distance
    from the trajectory, with a length constant of 25 m.
    """
    first_cell = np.floor((trajectory.min(axis=0) - radius_m) / cell_m) - 1
    grid_shape = (np.ceil((trajectory.max(axis=0) + radius_m) / cell_m) - first_cell + 2).astype(int)
    is_off_trajectory = np.ones(grid_shape, bool)
    is_off_trajectory[tuple((np.floor(trajectory / cell_m) - first_cell).astype(int).T)] = False
    distances_m = ndimage.distance_transform_edt(is_off_trajectory) * cell_m
    smooth_noise = ndimage.gaussian_filter(rng.standard_normal(is_off_trajectory.shape), 12 / cell_m)
    is_in_range = distances_m <= radius_m + cell_m
    log_information = smooth_noise[is_in_range] / smooth_noise.std() - distances_m[is_in_range] / 25
    information = np.exp(log_information) * rng.exponential(size=is_in_range.sum())
    return (np.argwhere(is_in_range) + first_cell + 0.5) * cell_m, information


def create_two_pass_samples(disagreement):
    """Return softmax samples (2, points, 2) whose two passes favour opposite classes.

    A point's mutual information is ln 2 nats where its `disagreement` is 1, and 0 where that is 0.
    """
    first_pass = np.stack([0.5 + disagreement / 2, 0.5 - disagreement / 2], axis=1)
    return np.stack([first_pass, first_pass[:, ::-1]]).astype(np.float32)


def write_corridor_log(directory, peaks_x_m=(30, 70), scan_count=51, step_m=2.0, origin=(0, 0), write_log=write_kitti):
    """Write a straight drive along x, and its softmax samples to `directory` with the suffix `.samples`.

    Uncertainty is low except within 6 m of each of `peaks_x_m`, and highest at the first. Each scan has a point at the
    centre of every 1 m cell within 8 m along x and y.
    """
    samples_directory = directory.with_name(directory.name + ".samples")
    samples_directory.mkdir(parents=True)
    frames = []
    for index in range(scan_count):
        lidar_x_m = index * step_m
        pose = np.eye(4)
        pose[:3, 3] = (origin[0] + lidar_x_m, origin[1], 1.5)
        ground_xy = np.argwhere(np.ones((16, 16))) - 7.5 + (np.floor(lidar_x_m), 0)
        heights_m = np.full(len(ground_xy), -1)
        xyz = np.column_stack([ground_xy - (lidar_x_m, 0), heights_m]).astype(np.float32)
        disagreement = np.full(len(ground_xy), 0.05)
        for rank, peak_x_m in enumerate(peaks_x_m):
            disagreement[np.hypot(*(ground_xy - (peak_x_m, 0)).T) < 6] = 0.9 - 0.2 * rank
        np.save(samples_directory / f"{index:06d}.npy", create_two_pass_samples(disagreement))
        frames.append(Frame(Scan(xyz, (1 + index) * 10**8), map_from_lidar=pose))
    write_log(directory, frames)
    return directory


def track_open_logs(monkeypatch):
    """Return a live list of the logs that DiAL's scorers have opened and not closed."""
    open_logs = []

    def open_tracked_log(*arguments):
        log = open_log(*arguments)
        close_log = log.close

        def close_tracked_log():
            close_log()
            open_logs.remove(log)

        log.close = close_tracked_log
        open_logs.append(log)
        return log

    monkeypatch.setattr("dial_node.scoring.scorer.open_log", open_tracked_log)
    return open_logs
