"""Inference with a DINOv2 vision transformer (Oquab et al. 2023), from weights in Hugging Face's tensor names."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional

PATCH_SIZE = 14
HEAD_WIDTH = 64
"""The channel count of one attention head, which is the same in every size of DINOv2."""
LAYER_NORM_EPSILON = 1e-6


class VisionTransformer:
    """A frozen encoder. The width and the depth are those of `weights`."""

    def __init__(self, weights: Mapping[str, Tensor]) -> None:
        self._weights = weights
        self.width = weights["embeddings.cls_token"].shape[2]
        self.depth = sum(name.endswith(".norm1.weight") for name in weights)

    @property
    def feature_count(self) -> int:
        return 2 * self.width

    @torch.no_grad()
    def extract_features(self, image: Tensor) -> Tensor:
        """Map a normalised (3, H, W) image to (H / PATCH_SIZE, W / PATCH_SIZE, feature_count).

        The features are the tokens at two thirds of the depth, which localise edges better, then the final tokens.
        """
        tokens = self._embed_patches(image)
        outputs = []
        for index in range(self.depth):
            tokens = self._apply_block(tokens, f"encoder.layer.{index}")
            outputs.append(tokens)
        selected = (outputs[2 * self.depth // 3 - 1], outputs[-1])
        features = torch.cat([self._apply_norm(output[1:], "layernorm") for output in selected], dim=1)
        return features.reshape(image.shape[1] // PATCH_SIZE, image.shape[2] // PATCH_SIZE, -1)

    def _embed_patches(self, image: Tensor) -> Tensor:
        """Return the class token followed by the patch tokens in row-major order, as (1 + patches, width)."""
        kernel, bias = self._get_parameters("embeddings.patch_embeddings.projection")
        patches = functional.conv2d(image[None], kernel, bias, stride=PATCH_SIZE)
        positions = self._weights["embeddings.position_embeddings"][0]
        side = math.isqrt(len(positions) - 1)
        grid = positions[1:].T.reshape(1, self.width, side, side)
        patches += functional.interpolate(grid, size=patches.shape[2:], mode="bicubic", align_corners=False)
        class_token = self._weights["embeddings.cls_token"][0] + positions[:1]
        return torch.cat([class_token, patches[0].flatten(1).T])

    def _apply_block(self, tokens: Tensor, name: str) -> Tensor:
        attended = self._apply_attention(self._apply_norm(tokens, f"{name}.norm1"), f"{name}.attention")
        tokens = tokens + self._weights[f"{name}.layer_scale1.lambda1"] * attended
        hidden = self._apply_linear(self._apply_norm(tokens, f"{name}.norm2"), f"{name}.mlp.fc1")
        update = self._apply_linear(functional.gelu(hidden), f"{name}.mlp.fc2")
        return tokens + self._weights[f"{name}.layer_scale2.lambda1"] * update

    def _apply_attention(self, tokens: Tensor, name: str) -> Tensor:
        query, key, value = (
            self._apply_linear(tokens, f"{name}.attention.{role}").view(1, len(tokens), -1, HEAD_WIDTH).transpose(1, 2)
            for role in ("query", "key", "value")
        )
        heads = functional.scaled_dot_product_attention(query, key, value)
        return self._apply_linear(heads.transpose(1, 2).reshape(tokens.shape), f"{name}.output.dense")

    def _apply_linear(self, tokens: Tensor, name: str) -> Tensor:
        return functional.linear(tokens, *self._get_parameters(name))

    def _apply_norm(self, tokens: Tensor, name: str) -> Tensor:
        return functional.layer_norm(tokens, (self.width,), *self._get_parameters(name), LAYER_NORM_EPSILON)

    def _get_parameters(self, name: str) -> tuple[Tensor, Tensor]:
        return self._weights[f"{name}.weight"], self._weights[f"{name}.bias"]
