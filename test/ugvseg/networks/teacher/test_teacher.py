import os

import numpy as np
import pytest

from ugvseg.classes import ClassTable, SemanticClass
from ugvseg.errors import UgvsegError

pytest.importorskip("torch")

import torch
from support import tiny_teacher

from ugvseg.networks.teacher.encoder import compute_input_size
from ugvseg.networks.teacher.feature_cache import FeatureCache
from ugvseg.networks.teacher.head import DEFAULT_HEAD_PATH, TeacherHead, load_head, save_head
from ugvseg.networks.teacher.teacher import Teacher
from ugvseg.networks.teacher.transformer import VisionTransformer

CLASSES = ClassTable(tuple(SemanticClass(name=name, colour=(0, 0, 0)) for name in ("mud", "grass", "rock")))
IMAGE = np.random.default_rng(0).integers(0, 256, (45, 70, 3), np.uint8)


def create_reference_block(weights, index):
    """Return torch's own encoder layer, with the layer scales folded into its output projections."""
    prefix = f"encoder.layer.{index}"
    state = {}
    for kind in ("weight", "bias"):
        projections = [weights[f"{prefix}.attention.attention.{role}.{kind}"] for role in ("query", "key", "value")]
        state[f"self_attn.in_proj_{kind}"] = torch.cat(projections)
        for target, origin in (("norm1", "norm1"), ("norm2", "norm2"), ("linear1", "mlp.fc1")):
            state[f"{target}.{kind}"] = weights[f"{prefix}.{origin}.{kind}"]
        for target, origin, scale in (("self_attn.out_proj", "attention.output.dense", 1), ("linear2", "mlp.fc2", 2)):
            gains = torch.diag(weights[f"{prefix}.layer_scale{scale}.lambda1"])
            state[f"{target}.{kind}"] = gains @ weights[f"{prefix}.{origin}.{kind}"]
    block = torch.nn.TransformerEncoderLayer(128, 2, 256, 0.0, "gelu", 1e-6, batch_first=True, norm_first=True)
    block.load_state_dict(state)
    return block


def test_transformer_matches_the_encoder_layers_of_torch():
    weights = tiny_teacher.create_transformer_weights()
    image = torch.randn(3, 56, 56, generator=torch.Generator().manual_seed(0))
    patches = torch.nn.functional.unfold(image, 14, stride=14).T
    projection = "embeddings.patch_embeddings.projection"
    tokens = patches @ weights[f"{projection}.weight"].flatten(1).T + weights[f"{projection}.bias"]
    tokens = torch.cat([weights["embeddings.cls_token"], tokens[None]], 1) + weights["embeddings.position_embeddings"]
    outputs = []
    for index in range(tiny_teacher.DEPTH):
        tokens = create_reference_block(weights, index)(tokens).detach()
        outputs.append(torch.layer_norm(tokens[0, 1:], (128,), weights["layernorm.weight"], weights["layernorm.bias"]))
    expected = torch.cat(outputs[1:], 1).reshape(4, 4, 256)
    torch.testing.assert_close(VisionTransformer(weights).extract_features(image), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("image_size", "focal_length_px", "expected_size"),
    [
        ((700, 1400), 1000, (350, 700)),
        ((280, 560), 250, (280, 560)),
        ((2800, 3500), 20_000, (280, 350)),
        ((2800, 4200), 400, (560, 840)),
        ((3, 5), 500, (14, 14)),
    ],
    ids=["scaled by focal length", "never enlarged", "minimum patch count", "maximum patch count", "one patch"],
)
def test_input_size(image_size, focal_length_px, expected_size):
    assert compute_input_size(*image_size, focal_length_px) == expected_size


def test_probabilities_cover_every_pixel(tmp_path):
    probabilities = tiny_teacher.create_teacher(CLASSES, tmp_path, "grass").predict_probabilities(IMAGE, 500)
    np.testing.assert_allclose(probabilities, np.broadcast_to([0, 1, 0], (45, 70, 3)), atol=1e-5)


@pytest.mark.parametrize(
    ("image", "focal_length_px", "message"),
    [
        (IMAGE[..., 0], 500, r"not uint8 \(45, 70\)"),
        (IMAGE / 255, 500, "not float64"),
        (IMAGE[:0], 500, r"\(0, 70, 3\)"),
        (IMAGE, 0, "focal_length_px must be positive"),
        (IMAGE, float("nan"), "focal_length_px must be positive"),
    ],
)
def test_invalid_input_is_rejected(tmp_path, image, focal_length_px, message):
    with pytest.raises(UgvsegError, match=message):
        tiny_teacher.create_teacher(CLASSES, tmp_path).predict_probabilities(image, focal_length_px)


def test_features_are_cached_by_content_and_size(tmp_path, monkeypatch):
    encoder = tiny_teacher.create_encoder(tmp_path)
    expected = encoder.extract_features(IMAGE, 500)
    encoder.extract_features(IMAGE[::-1], 500)
    encoder.extract_features(IMAGE, 500, image_ratio=0.5)
    assert len(list(tmp_path.iterdir())) == 3
    monkeypatch.setattr(VisionTransformer, "extract_features", lambda *_: pytest.fail("the cache was not used"))
    np.testing.assert_array_equal(tiny_teacher.create_encoder(tmp_path).extract_features(IMAGE.copy(), 500), expected)


def test_cache_evicts_the_least_recently_used_entry(tmp_path):
    cache = FeatureCache(tmp_path, max_bytes=2500)
    for timestamp, key in enumerate("aba"):
        cache.get_or_compute(key, lambda: np.zeros(500, np.float16))
        if timestamp < 2:
            os.utime(tmp_path / f"{key}.safetensors", (timestamp, timestamp))
    cache.get_or_compute("c", lambda: np.zeros(500, np.float16))
    assert sorted(path.stem for path in tmp_path.iterdir()) == ["a", "c"]


def test_corrupt_or_unwritable_cache_still_returns_features(tmp_path, caplog):
    (tmp_path / "a.safetensors").write_bytes(b"truncated")
    for directory in (tmp_path, tmp_path / "a.safetensors"):
        assert FeatureCache(directory).get_or_compute("a", lambda: np.ones(2, np.float16)).tolist() == [1, 1]
    assert caplog.text.count("cannot cache") == 1


def test_saved_head_loads_with_its_metadata(tmp_path):
    head = TeacherHead(8, CLASSES, "Trained on a quarry.", "CC0").eval()
    save_head(head, tmp_path / "head.safetensors")
    loaded = load_head(tmp_path / "head.safetensors")
    assert (loaded.classes, loaded.provenance, loaded.licence) == (CLASSES, "Trained on a quarry.", "CC0")
    features = torch.randn(1, 8, 3, 4)
    torch.testing.assert_close(loaded(features), head(features), atol=2e-3, rtol=0)
    with pytest.raises(UgvsegError, match="expects 8 features, but the encoder gives 256"):
        Teacher(tiny_teacher.create_encoder(tmp_path), loaded)


def test_invalid_head_file_is_named(tmp_path):
    (tmp_path / "head.safetensors").write_text("not tensors")
    with pytest.raises(UgvsegError, match=r"head\.safetensors is not a head"):
        load_head(tmp_path / "head.safetensors")


def test_shipped_head_is_small_and_has_the_off_road_classes():
    assert DEFAULT_HEAD_PATH.stat().st_size < 1_500_000
    assert load_head().classes.names[12:] == ("sky", "trail", "water", "object")
