import json

from support.labeller import label_disc
from support.labelling_scene import add_round, write_scene_log
from support.models import build_conv_graph
from typer.testing import CliRunner

from ugvseg_cli.dial import app


def test_export_import_and_status_report_the_state_of_a_disc(tmp_path):
    project_directory = add_round(tmp_path / "project", [write_scene_log(tmp_path / "log")])
    export_directory = project_directory / "export" / "r1d1"

    def run_dial(*arguments, exit_code=0):
        command = [*map(str, arguments), "--project", str(project_directory)]
        result = CliRunner().invoke(app, command, catch_exceptions=False)
        assert result.exit_code == exit_code, result.output
        return json.loads(result.stdout) if "--json" in arguments else result.output

    assert "not exported" in run_dial("status")
    # The log has no images and the model has no LiDAR network, so every initial label is 0.
    model_path = tmp_path / "model"
    build_conv_graph().save_model(model_path)
    output = run_dial("export", "--model", model_path, "--class", "[b]mud", "--class", "building", "--device", "cpu")
    assert "7 scans" in output
    assert "already exported; its labels are unchanged" in run_dial("export", "--model", model_path)
    assert "no label in" in run_dial("import")

    label_disc(export_directory)
    output = run_dial("import")
    assert "[b]mud" in output
    assert f"ugvseg dial import r1d1 --finished --project {project_directory}" in output
    [disc] = run_dial("import", "r1d1", "--finished", "--out", tmp_path / "labels", "--json")["discs"]
    assert (disc["state"], disc["imports"], disc["labelled_scans"]) == ("finished", 2, 12)
    # The wall has 4 points in each of the 7 exported scans and the 5 omitted scans.
    assert disc["coverage"]["changed"]["building"] == 4 * 7
    assert disc["coverage"]["spread"]["building"] == 4 * 5
    assert run_dial("status", "--json")["discs"] == [disc]
    labelled_fraction = sum(disc["coverage"]["changed"].values()) / disc["points"]
    assert f"finished, {labelled_fraction:.1%} changed or confirmed, in 12 scans" in run_dial("status")

    (export_directory / "labels" / "000001.label").write_bytes(b"")
    assert "000001.label has 0 bytes" in run_dial("import", exit_code=1)
