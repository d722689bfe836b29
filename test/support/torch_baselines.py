"""The baselines of benchmarks/gpu.py: the published method at the maximum settings, written with standard libraries.

Each takes host arrays for one undistorted camera and returns labels on the host. They compute less than ugvseg's
default, which also estimates the ground, occlusion and normals.
"""

from collections.abc import Callable

import numpy as np
import torch
from scipy.spatial import cKDTree
from torch import Tensor
from torch.nn import functional

from ldls_node.constants import PUBLISHED
from ldls_node.settings import MAX_SETTINGS
from ugvseg.frame import Frame, View
from ugvseg.networks.camera.export import load_icnet
from ugvseg.networks.camera.runtimes.torch_network import load_fp16_icnet
from ugvseg.networks.camera.sizes import compute_input_size
from ugvseg.networks.model import Model

EDGE_COUNT = MAX_SETTINGS.num_knn + 1
"""Per point, including the self-edge."""
QUERY_BATCH_SIZE = 8192


def find_neighbours_by_tree(xyz: Tensor) -> Tensor:
    points = xyz.cpu().numpy()
    _, neighbour_indices = cKDTree(points).query(points, EDGE_COUNT, workers=-1)
    return torch.from_numpy(neighbour_indices).to(xyz.device)


def find_neighbours_by_brute_force(xyz: Tensor) -> Tensor:
    centred = xyz - xyz.mean(0)
    batches = centred.split(QUERY_BATCH_SIZE)
    return torch.cat([torch.cdist(batch, centred).topk(EDGE_COUNT, largest=False)[1] for batch in batches])


def diffuse_by_sparse_products(neighbours: Tensor, weights: Tensor, source_terms: Tensor) -> Tensor:
    """On a GPU, torch computes CSR products with cuSPARSE."""
    neighbours, order = neighbours.sort(1)
    row_starts = torch.arange(len(neighbours) + 1, device=neighbours.device) * EDGE_COUNT
    column_indices = neighbours.flatten().int()
    sorted_weights = weights.gather(1, order).flatten()
    point_count = len(neighbours)
    weight_matrix = torch.sparse_csr_tensor(
        row_starts.int(), column_indices, sorted_weights, (point_count, point_count)
    )
    scores = torch.zeros_like(source_terms)
    for _ in range(MAX_SETTINGS.max_iterations):
        scores = torch.addmm(source_terms, weight_matrix, scores)
    return scores


def diffuse_by_gathers(neighbours: Tensor, weights: Tensor, source_terms: Tensor) -> Tensor:
    scores = torch.zeros_like(source_terms)
    for _ in range(MAX_SETTINGS.max_iterations):
        scores = functional.embedding_bag(neighbours, scores, per_sample_weights=weights, mode="sum").add_(source_terms)
    return scores


class TorchPipeline:
    def __init__(
        self, model: Model, device: str, use_fp16: bool, find_neighbours: Callable, diffuse_scores: Callable
    ) -> None:
        self.card = model.card
        self.device = device
        self.find_neighbours = find_neighbours
        self.diffuse_scores = diffuse_scores
        self.dtype = torch.half if use_fp16 else torch.float
        self.network = (load_fp16_icnet(model) if use_fp16 else load_icnet(model)).to(device)
        self.mean = 255 * torch.tensor(self.card.mean, device=device)[:, None, None]
        self.std = 255 * torch.tensor(self.card.std, device=device)[:, None, None]
        self.channels = torch.tensor([i for i, entry in enumerate(model.classes) if entry.has_points], device=device)

    @torch.inference_mode()
    def __call__(self, frame: Frame) -> np.ndarray:
        view = frame.views[0]
        rgb = torch.tensor(view.rgb, device=self.device)
        xyz = torch.tensor(frame.scan.xyz, device=self.device)
        class_map = self._segment_image(rgb)
        indices, rows, columns = self._project_points(xyz, view)
        xyz = xyz[indices]
        unary_scores = self._compute_unary_scores(class_map, rows, columns)
        neighbours = self.find_neighbours(xyz)
        weights = torch.exp(-(xyz[neighbours] - xyz[:, None]).square().sum(2) / PUBLISHED.sigma_m**2)
        weight_sums = weights.sum(1, keepdim=True) + unary_scores.sum(1, keepdim=True)
        scores = self.diffuse_scores(neighbours, weights / weight_sums, unary_scores / weight_sums)
        labels = torch.zeros(len(frame.scan.xyz), dtype=torch.int32, device=self.device)
        labels[indices] = self.channels[scores.argmax(1)].int() + 1
        return labels.cpu().numpy()

    def _segment_image(self, rgb: Tensor) -> Tensor:
        """Each pixel's top class, as an index into `channels`."""
        size = tuple(rgb.shape[:2])
        image = rgb[None].permute(0, 3, 1, 2).float()
        image = functional.interpolate(image, compute_input_size(*size, 1.0, self.card.size_multiple), mode="bilinear")
        image = ((image - self.mean) / self.std).to(self.dtype)
        logits = self.network(image).logits[:, self.channels].float()
        return functional.interpolate(logits, size, mode="bilinear")[0].argmax(0)

    def _project_points(self, xyz: Tensor, view: View) -> tuple[Tensor, Tensor, Tensor]:
        """The scan indices, pixel rows and pixel columns of the points in view."""
        camera = view.camera
        intrinsics = np.array([[camera.fx, 0, camera.cx], [0, camera.fy, camera.cy], [0, 0, 1]])
        projection = torch.tensor(intrinsics @ view.camera_from_lidar[:3], dtype=torch.float, device=self.device)
        x, y, z = (xyz @ projection[:, :3].T + projection[:, 3]).T
        u = (x / z).round()
        v = (y / z).round()
        is_in_view = (z > 0) & (u >= 0) & (u < camera.width) & (v >= 0) & (v < camera.height)
        indices = is_in_view.nonzero()[:, 0]
        return indices, v[indices].long(), u[indices].long()

    def _compute_unary_scores(self, class_map: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
        radius = PUBLISHED.window_radius
        class_count = len(self.channels)
        offsets = torch.arange(2 * radius + 1, device=self.device)
        padded_map = functional.pad(class_map, (radius,) * 4, value=class_count)
        windows = padded_map[rows[:, None, None] + offsets[:, None], columns[:, None, None] + offsets]
        one_hot = windows.flatten(1)[..., None] == torch.arange(class_count, device=self.device)
        return PUBLISHED.pixel_weight * one_hot.sum(1)


def create_baselines(model: Model, device: str) -> dict[str, TorchPipeline]:
    """The first is the conventional pipeline. The others use only torch, and are optimised for speed."""
    use_fp16 = device == "cuda"
    options_by_name = {
        "eager torch fp32, cKDTree, cuSPARSE": (False, find_neighbours_by_tree, diffuse_by_sparse_products),
        "all torch: fp16, cdist, cuSPARSE": (use_fp16, find_neighbours_by_brute_force, diffuse_by_sparse_products),
        "all torch: fp16, cdist, gathers": (use_fp16, find_neighbours_by_brute_force, diffuse_by_gathers),
    }
    return {name: TorchPipeline(model, device, *options) for name, options in options_by_name.items()}
