import numpy as np
import pytest
from support.models import CLASSES, IMAGES, build_conv_graph, compute_relative_error

from ugvseg.errors import UgvsegError
from ugvseg.networks.camera.images import normalise_images
from ugvseg.networks.camera.runtimes.cpu import CpuNetwork
from ugvseg.networks.card import Card
from ugvseg.networks.model import load_model

torch = pytest.importorskip("torch")

from ugvseg.networks.camera.export import load_icnet, save_model  # noqa: E402
from ugvseg.networks.camera.icnet import ICNet  # noqa: E402
from ugvseg.networks.camera.runtimes.torch_network import Fp16Runner, load_fp16_icnet  # noqa: E402


def test_a_saved_network_preserves_its_weights_and_logits(tmp_path):
    torch.manual_seed(0)
    network = ICNet(len(CLASSES), 0.25)
    card = Card(name="custom", classes=CLASSES)
    model = save_model(network, card, tmp_path, IMAGES[:2])
    assert network.training
    assert model.read_dropout_head().rate == 0.25
    for name, value in load_icnet(model).state_dict().items():
        torch.testing.assert_close(value, network.state_dict()[name], rtol=1e-3, atol=1e-6)
    with torch.no_grad():
        expected = (
            network.eval()(torch.from_numpy(normalise_images(IMAGES[:2], card))).logits.permute(0, 2, 3, 1).numpy()
        )
    assert compute_relative_error(CpuNetwork(model, "float").compute_logits(IMAGES[:2], 1), expected) < 0.001
    assert compute_relative_error(CpuNetwork(model).compute_logits(IMAGES[:2], 1), expected) < 0.04


def test_a_diverged_network_does_not_replace_a_model(tmp_path):
    original_model = build_conv_graph().save_model(tmp_path)
    network = ICNet(len(CLASSES))
    network.classifier.bias.data[0] = np.nan
    with pytest.raises(UgvsegError, match="diverged"):
        save_model(network, original_model.card, tmp_path, IMAGES)
    assert load_model(tmp_path) == original_model


def test_loading_another_architecture_as_icnet_is_rejected(tmp_path):
    with pytest.raises(UgvsegError, match="is not an ICNet"):
        load_icnet(build_conv_graph().save_model(tmp_path))


def test_fp16_in_torch_matches_float_and_reuses_its_buffers():
    model = load_model()
    runner = Fp16Runner(load_fp16_icnet(model), (2, 3, 64, 96))
    logits_address = runner.logits_buffer.data_ptr()
    runner.input_buffer.copy_(torch.from_numpy(normalise_images(IMAGES[:2], model.card)))
    runner.run_inference()
    assert runner.logits_buffer.data_ptr() == logits_address
    assert runner.logits_buffer.dtype == torch.float
    assert runner.logits_buffer.is_contiguous()
    expected = CpuNetwork(model, "float").compute_logits(IMAGES[:2], 1)
    assert compute_relative_error(runner.logits_buffer.permute(0, 2, 3, 1).numpy(), expected) < 0.01
