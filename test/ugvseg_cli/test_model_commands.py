import json

import pytest
from support.models import build_conv_graph, build_int8_sensitive_graph
from support.released import assert_released_keys
from support.tensorrt_host import install_gpu_mocks
from typer.testing import CliRunner

from ugvseg.errors import UgvsegError
from ugvseg.logs import write_kitti
from ugvseg.networks.model import load_model
from ugvseg.sim import Drive
from ugvseg_cli.model import app


@pytest.fixture
def log_path(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    write_kitti(tmp_path / "log", Drive(6, beams=4, columns=32, width=96, height=64).frames())
    return tmp_path / "log"


def run_model_command(*arguments):
    result = CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False)
    return json.loads(result.stdout)


def test_export_quantizes_a_custom_network_on_logs(tmp_path, log_path):
    source = build_int8_sensitive_graph().save_model(tmp_path / "source").directory
    output = run_model_command(
        "export", log_path, log_path, "--model", source, "--out", tmp_path / "new", "--images", 8
    )
    assert output["images"] == 8
    assert max(output["changed"].values()) <= output["budget_percent"]
    assert "sensitive" in load_model(tmp_path / "new").calibration.float_layers

    run_model_command("export", "--model", tmp_path / "new", "--out", tmp_path / "reexported")
    qdq_graph = (tmp_path / "new" / "network.int8.onnx").read_bytes()
    assert (tmp_path / "reexported" / "network.int8.onnx").read_bytes() == qdq_graph


def test_export_of_an_uncalibrated_model_requires_a_log(tmp_path):
    source = build_conv_graph().save_model(tmp_path / "source").directory
    with pytest.raises(UgvsegError, match="specify a LOG"):
        run_model_command("export", "--model", source, "--out", tmp_path / "new")


def test_build_creates_one_engine_per_size_and_then_reuses_them(tmp_path, log_path, monkeypatch):
    gpu = install_gpu_mocks(monkeypatch)
    source = build_conv_graph().save_model(tmp_path / "source").directory
    for _ in range(2):
        output = run_model_command("build", log_path, "--model", source)
        assert_released_keys("model build", output)
        assert [(engine["height"], engine["width"]) for engine in output["engines"]] == [(32, 32), (32, 64), (64, 96)]
    assert len(gpu.builds) == 3
