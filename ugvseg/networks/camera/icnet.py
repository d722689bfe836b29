"""ICNet (Zhao et al. 2018) on a ResNet-18 whose last stage is pruned to half its filters.

The attribute names of the modules are the tensor names in stored models, so they cannot change.
"""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

FEATURE_COUNT = 64
SIZE_MULTIPLE = 32
"""The input height and width are multiples of this, so every change of resolution is an exact factor of two."""
_UNPRUNED_FILTER_COUNT = 512
_PRUNED_FILTER_COUNT = 256
_PYRAMID_LEVEL_COUNT = 3


def _create_conv(
    input_channels: int, output_channels: int, kernel_size: int, stride: int = 1, dilation: int = 1
) -> nn.Conv2d:
    padding = dilation * (kernel_size // 2)
    return nn.Conv2d(input_channels, output_channels, kernel_size, stride, padding, dilation, bias=False)


def _create_conv_norm(input_channels: int, output_channels: int, kernel_size: int, stride: int = 1) -> nn.Sequential:
    conv = _create_conv(input_channels, output_channels, kernel_size, stride)
    return nn.Sequential(conv, nn.BatchNorm2d(output_channels))


class ResidualBlock(nn.Module):
    """A basic block with the attribute names of standard ResNet checkpoints, so that their weights load."""

    def __init__(
        self, input_channels: int, output_channels: int, stride: int = 1, dilation: int = 1, project: bool = False
    ) -> None:
        super().__init__()
        self.conv1 = _create_conv(input_channels, output_channels, 3, stride, dilation)
        self.bn1 = nn.BatchNorm2d(output_channels)
        self.conv2 = _create_conv(output_channels, output_channels, 3, 1, dilation)
        self.bn2 = nn.BatchNorm2d(output_channels)
        self.downsample = _create_conv_norm(input_channels, output_channels, 1, stride) if project else nn.Identity()

    def forward(self, features: Tensor) -> Tensor:
        hidden = self.bn1(self.conv1(features)).relu_()
        residual = self.bn2(self.conv2(hidden))
        return torch.relu_(residual + self.downsample(features))


def _create_stage(
    input_channels: int, output_channels: int, stride: int = 1, dilation: int = 1, project: bool = True
) -> nn.Sequential:
    return nn.Sequential(
        ResidualBlock(input_channels, output_channels, stride, dilation, project),
        ResidualBlock(output_channels, output_channels, 1, dilation),
    )


class CascadeFusion(nn.Module):
    """Cascade feature fusion: adds a coarse map, upsampled by two, to a fine one. `guide` is used only in training."""

    def __init__(self, coarse_channels: int, fine_channels: int, output_channels: int, class_count: int) -> None:
        super().__init__()
        self.coarse = _create_conv_norm(coarse_channels, output_channels, 3)
        self.fine = _create_conv_norm(fine_channels, output_channels, 1)
        self.guide = nn.Conv2d(coarse_channels, class_count, 1)

    def forward(self, coarse: Tensor, fine: Tensor) -> Tensor:
        # The paper upsamples first and dilates the kernel by two, which is equivalent at four times the cost.
        upsampled = functional.interpolate(self.coarse(coarse), scale_factor=2, mode="bilinear", align_corners=False)
        return torch.relu_(upsampled + self.fine(fine))


def apply_pyramid_pooling(features: Tensor) -> Tensor:
    """Add the global mean and the means over three window sizes. Fixed kernel sizes permit a dynamic-size export."""
    total = features + features.mean((2, 3), keepdim=True)
    pooled = features
    for _ in range(_PYRAMID_LEVEL_COUNT):
        pooled = functional.avg_pool2d(pooled, 3, 2, 1, count_include_pad=False)
        total = total + functional.interpolate(pooled, size=features.shape[2:], mode="bilinear", align_corners=False)
    return total


class ICNetOutputs(NamedTuple):
    logits: Tensor
    """(N, classes, H/8, W/8). The paper upsamples these; the pipeline interpolates them at the projected points."""
    features: Tensor
    """(N, FEATURE_COUNT, H/8, W/8), the input of the dropout layer."""
    guidance: tuple[Tensor, ...]
    """The logits of the two coarser branches, for cascade label guidance. Empty outside training."""


class ICNet(nn.Module):
    """Three branches process the image at full, half and quarter resolution."""

    def __init__(self, class_count: int, dropout_rate: float = 0.1) -> None:
        super().__init__()
        self.full = nn.Sequential(
            _create_conv_norm(3, 16, 3, stride=2),
            nn.ReLU(inplace=True),
            _create_conv_norm(16, 32, 3, stride=2),
            nn.ReLU(inplace=True),
            _create_conv_norm(32, 64, 3, stride=2),
            nn.ReLU(inplace=True),
        )
        self.conv1 = _create_conv(3, 64, 7, stride=2)
        self.bn1 = nn.BatchNorm2d(64)
        self.layer1 = _create_stage(64, 64, project=False)
        self.layer2 = _create_stage(64, 128, stride=2)
        self.layer3 = _create_stage(128, 256)
        self.layer4 = _create_stage(256, _PRUNED_FILTER_COUNT, dilation=2)
        self.reduce = _create_conv_norm(_PRUNED_FILTER_COUNT, 128, 1)
        self.fuse_half = CascadeFusion(128, 128, 96, class_count)
        self.fuse_full = CascadeFusion(96, 64, FEATURE_COUNT, class_count)
        self.dropout = nn.Dropout(dropout_rate)
        self.classifier = nn.Conv2d(FEATURE_COUNT, class_count, 1)

    def forward(self, image: Tensor) -> ICNetOutputs:
        stem = self.bn1(self.conv1(functional.avg_pool2d(image, 2))).relu_()
        half = self.layer2(self.layer1(functional.max_pool2d(stem, 3, 2, 1)))
        # As in the paper, the quarter-resolution branch reuses the first stages of the half-resolution branch.
        quarter = self.layer4(self.layer3(functional.avg_pool2d(half, 2)))
        quarter = apply_pyramid_pooling(self.reduce(quarter).relu_())
        fused = self.fuse_half(quarter, half)
        features = self.fuse_full(fused, self.full(image))
        guidance = (self.fuse_half.guide(quarter), self.fuse_full.guide(fused)) if self.training else ()
        return ICNetOutputs(self.classifier(self.dropout(features)), features, guidance)

    def load_backbone(self, resnet18: Mapping[str, Tensor]) -> None:
        """Initialize from a ResNet-18 state dict. The last stage is pruned to the filters with the largest L1 norm."""
        state = {name: value for name, value in resnet18.items() if not name.startswith("fc.")}

        def select_filters(conv_name: str) -> Tensor:
            return state[f"layer4.{conv_name}.weight"].abs().sum((1, 2, 3)).topk(_PRUNED_FILTER_COUNT).indices

        # Both blocks add to the same residual channels, so they use one selection for their outputs.
        residual_filters = select_filters("0.conv2")
        hidden_filters_by_block = (select_filters("0.conv1"), select_filters("1.conv1"))
        for name, value in state.items():
            if not name.startswith("layer4.") or value.ndim == 0:
                continue
            _, block_index, layer_name, *_ = name.split(".")
            hidden_filters = hidden_filters_by_block[int(block_index)]
            pruned = value[hidden_filters if layer_name in ("conv1", "bn1") else residual_filters]
            if value.ndim == 4 and value.shape[1] == _UNPRUNED_FILTER_COUNT:
                pruned = pruned[:, hidden_filters if layer_name == "conv2" else residual_filters]
            state[name] = pruned
        self.load_state_dict(state, strict=False)
