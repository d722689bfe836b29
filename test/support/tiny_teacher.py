"""A teacher with a small random transformer, which needs no download."""

import torch

from ugvseg.networks.teacher.encoder import Encoder
from ugvseg.networks.teacher.feature_cache import FeatureCache
from ugvseg.networks.teacher.head import TeacherHead
from ugvseg.networks.teacher.teacher import Teacher
from ugvseg.networks.teacher.transformer import VisionTransformer

WIDTH = 128
DEPTH = 3
GRID_SIDE = 4


def create_transformer_weights():
    """Return random tensors with the names and the layout of facebook/dinov2-small."""
    generator = torch.Generator().manual_seed(0)
    shapes = {"embeddings.cls_token": (1, 1, WIDTH), "embeddings.position_embeddings": (1, 1 + GRID_SIDE**2, WIDTH)}
    layers = {"embeddings.patch_embeddings.projection": (WIDTH, 3, 14, 14), "layernorm": (WIDTH,)}
    for block in (f"encoder.layer.{index}" for index in range(DEPTH)):
        for name in ("attention.query", "attention.key", "attention.value", "output.dense"):
            layers[f"{block}.attention.{name}"] = (WIDTH, WIDTH)
        layers |= {f"{block}.norm1": (WIDTH,), f"{block}.norm2": (WIDTH,)}
        layers |= {f"{block}.mlp.fc1": (2 * WIDTH, WIDTH), f"{block}.mlp.fc2": (WIDTH, 2 * WIDTH)}
        shapes |= {f"{block}.layer_scale1.lambda1": (WIDTH,), f"{block}.layer_scale2.lambda1": (WIDTH,)}
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    weights = {name: 0.1 * torch.randn(shape, generator=generator) for name, shape in shapes.items()}
    return {name: value + ("norm" in name and name.endswith("weight")) for name, value in weights.items()}


def create_encoder(cache_directory):
    return Encoder(VisionTransformer(create_transformer_weights()), "tiny", FeatureCache(cache_directory))


def create_teacher(classes, cache_directory, constant_class=None):
    """With `constant_class`, the teacher predicts that class at every pixel."""
    torch.manual_seed(0)
    head = TeacherHead(2 * WIDTH, classes)
    if constant_class:
        head.classifier.state_dict()["bias"].view(len(classes), -1)[classes.get_label(constant_class) - 1] = 20
    return Teacher(create_encoder(cache_directory), head)
