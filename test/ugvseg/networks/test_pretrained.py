import hashlib
import os
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest

from ugvseg.errors import UgvsegError
from ugvseg.networks.pretrained import DINOV2_SMALL, fetch_weights

WEIGHTS = replace(DINOV2_SMALL, sha256=hashlib.sha256(b"weights").hexdigest())


@pytest.fixture
def weights_path(tmp_path):
    (tmp_path / "model.safetensors").write_bytes(b"weights")
    return tmp_path / "model.safetensors"


def install_mock_hub(monkeypatch, download, cached_path=None):
    hub = SimpleNamespace(hf_hub_download=download, try_to_load_from_cache=lambda *_, **__: cached_path)
    hub.constants = SimpleNamespace(HF_HUB_ETAG_TIMEOUT=10)
    monkeypatch.setitem(sys.modules, "huggingface_hub", hub)
    monkeypatch.setitem(sys.modules, "huggingface_hub.constants", hub.constants)


def test_download_is_announced_first_and_pins_the_revision(monkeypatch, caplog, weights_path):
    requests = []

    def download(repository, name, revision, token):
        assert (token, os.environ["HF_HUB_DISABLE_TELEMETRY"]) == (False, "1")
        requests.append((repository, name, revision, "Downloading facebook/dinov2-small (88 MB" in caplog.text))
        return str(weights_path)

    install_mock_hub(monkeypatch, download)
    assert fetch_weights(WEIGHTS) == weights_path
    assert requests == [("facebook/dinov2-small", "model.safetensors", WEIGHTS.revision, True)]


def test_cached_weights_are_not_downloaded(monkeypatch, caplog, weights_path):
    install_mock_hub(monkeypatch, None, str(weights_path))
    assert fetch_weights(WEIGHTS) == weights_path
    assert not caplog.text


def test_failed_download_names_the_alternative(monkeypatch):
    def download(*_, **__):
        raise OSError("no route")

    install_mock_hub(monkeypatch, download)
    with pytest.raises(UgvsegError, match=r"no route.*--teacher-weights"):
        fetch_weights(WEIGHTS)


def test_only_a_download_needs_the_hub_client(monkeypatch, weights_path):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    monkeypatch.setitem(sys.modules, "huggingface_hub.constants", None)
    assert fetch_weights(WEIGHTS, weights_path) == weights_path
    with pytest.raises(UgvsegError, match=r"pip install '\.\[teacher\]'"):
        fetch_weights(WEIGHTS)


def test_other_or_missing_weights_are_rejected(weights_path):
    with pytest.raises(UgvsegError, match=f"SHA-256 is {WEIGHTS.sha256}, expected {DINOV2_SMALL.sha256}"):
        fetch_weights(DINOV2_SMALL, weights_path)
    with pytest.raises(UgvsegError, match="cannot read the weights"):
        fetch_weights(WEIGHTS, weights_path.with_name("missing"))
