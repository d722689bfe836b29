"""Checks that export and import recover from a SIGKILL before any one of their file system operations.

Run as `python -m support.crash_injection DIRECTORY`. It prints the number of runs of each of the two commands.
"""

import itertools
import os
import shutil
import signal
import sys
import traceback
from pathlib import Path

from support.labeller import label_disc, set_labels
from support.labelling_scene import add_round, write_scene_log
from support.models import build_conv_graph

from dial_node.labelling.annotations import read_labelled_scans
from dial_node.labelling.exporting import export_discs
from dial_node.labelling.importing import import_labels
from dial_node.project.annotation_store import read_exports
from dial_node.project.directory import read_project

MUTATING_AUDIT_EVENTS = {"os.rename", "os.mkdir", "os.remove", "os.rmdir"}
APPEND_ONLY_FILES = "[er]*/**/*"
"""Everything under export/, returned/ and rounds/."""


def run_with_crash(command, crash_index):
    """Run `command` in a child process that is killed before its operation `crash_index`. Return whether it was."""
    child_pid = os.fork()
    if child_pid == 0:
        operation_counter = itertools.count()

        def kill_at_crash_index(event, arguments):
            opens_for_writing = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
            if (opens_for_writing or event in MUTATING_AUDIT_EVENTS) and next(operation_counter) == crash_index:
                os.kill(os.getpid(), signal.SIGKILL)

        sys.addaudithook(kill_at_crash_index)
        try:
            command()
        except Exception:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    _, wait_status = os.waitpid(child_pid, 0)
    exit_code = os.waitstatus_to_exitcode(wait_status)
    assert exit_code in (0, -signal.SIGKILL)
    return exit_code != 0


def read_project_state(project_directory, classes):
    project = read_project(project_directory)
    imports = {
        export.name: [(record.digest, record.label_counts) for record in export.imports]
        for export in read_exports(project)
    }
    labels = {scan.scan_index: scan.reviewed_labels.tolist() for scan in read_labelled_scans(project, classes)}
    label_files = read_files(project_directory, "export/[!.]*/labels/*")
    return imports, labels, label_files, sorted(project_directory.glob("**/.partial-*"))


def read_files(directory, pattern):
    return {path: path.read_bytes() for path in directory.glob(pattern) if path.is_file()}


def check_crash_recovery(project_directory, command, classes):
    """Assert that no crash changes an existing file, and that a rerun gives the result of an uninterrupted run.

    Return the number of runs.
    """
    backup_directory = shutil.copytree(project_directory, project_directory.with_name("backup"))
    original_files = read_files(project_directory, APPEND_ONLY_FILES)
    command()
    expected_state = read_project_state(project_directory, classes)
    for crash_index in itertools.count():
        shutil.rmtree(project_directory)
        shutil.copytree(backup_directory, project_directory)
        was_killed = run_with_crash(command, crash_index)
        assert original_files.items() <= read_files(project_directory, APPEND_ONLY_FILES).items(), crash_index
        assert len(read_exports(read_project(project_directory))) >= 1, crash_index
        command()
        assert read_project_state(project_directory, classes) == expected_state, crash_index
        if not was_killed:
            break
    shutil.rmtree(backup_directory)
    return crash_index + 1


def main(directory):
    model = build_conv_graph().save_model(directory / "model")
    log_path = write_scene_log(directory / "log", x_positions=(0, 0, 0))
    project_directory = add_round(directory / "project", [log_path], scan_index=0)

    def run_export():
        return export_discs(project_directory, model=model, device="cpu")

    def run_import():
        return import_labels(project_directory)

    [export] = run_export()
    label_disc(export.directory)
    run_import()
    set_labels(export.directory, slice(None), 2)
    add_round(project_directory, [log_path], scan_index=2, radius_m=2)
    for command in (run_export, run_import):
        print(check_crash_recovery(project_directory, command, model.classes))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
