import shutil
from dataclasses import replace

import numpy as np
import pytest
from support.labeller import label_disc, read_exported_scans, set_labels
from support.labelling_scene import BUILDING_ID, ROAD_ID, add_round, write_scene_log

from dial_node.labelling.annotations import read_labelled_discs, read_labelled_scans, write_label_files
from dial_node.labelling.classes import add_classes, build_class_table
from dial_node.labelling.exporting import export_discs
from dial_node.labelling.importing import import_labels
from dial_node.project.annotation_records import MOVING_OFFSET, LabelCounts
from dial_node.project.directory import lock_project, read_project
from ugvseg.classes import ClassTable, SemanticClass
from ugvseg.errors import UgvsegError
from ugvseg.logs import write_bag
from ugvseg.networks.model import load_model

CLASSES = load_model().classes
ROAD, TERRAIN, BUILDING, PERSON = map(CLASSES.get_label, ("road", "terrain", "building", "person"))


def replace_bytes(path, old, new):
    path.write_bytes(path.read_bytes().replace(old, new))


def add_class_entry(directory, class_id, name):
    entry = f"<label><id> {class_id} </id><name>{name}</name><color>9 8 7</color><root>ground</root></label>"
    replace_bytes(directory / "labels.xml", b"</config>", f"{entry}</config>".encode())


def import_changes(project_directory, *sources, **options):
    """Import `sources`, and return the disc's changed points by class name."""
    result = import_labels(project_directory, sources, **options)[-1]
    assert result.error is None
    return result.export.latest_import.label_counts.changed


def read_scans(project_directory, classes=CLASSES, **options):
    return {scan.scan_index: scan for scan in read_labelled_scans(read_project(project_directory), classes, **options)}


def get_truth(scan):
    return CLASSES.map_ids_to_labels(scan.frame.truth.ids, scan.frame.truth.ids_by_name)


def compute_map_xy(scan):
    pose = scan.frame.map_from_lidar
    return (scan.frame.scan.xyz @ pose[:2, :3].T + pose[:2, 3]).T


def test_unmodified_disc_is_not_imported_even_if_marked_finished(project_directory, export_directory):
    set_labels(export_directory, slice(5), TERRAIN | 7 << 16)  # A changed instance id is not a changed class.
    (export_directory / "FINISHED").touch()
    for finished in (None, True):
        assert import_labels(project_directory, finished=finished)[0].record is None
    assert read_labelled_discs(read_project(project_directory)) == []
    assert read_scans(project_directory) == {}


def test_unchanged_labels_are_confirmed_only_while_the_disc_is_finished(project_directory, export_directory):
    set_labels(export_directory, slice(10), ROAD | 3 << 16)
    set_labels(export_directory, slice(10, 12), 0)
    [result] = import_labels(project_directory)
    unchanged_counts = {"terrain": result.export.manifest.point_count - 12}
    unfinished_counts = LabelCounts(changed={"unlabelled": 2, "road": 10}, confirmed={}, untouched=unchanged_counts)
    assert result.record.label_counts == unfinished_counts
    scan = read_scans(project_directory)[0]
    _, _, indices = next(read_exported_scans(export_directory))
    assert np.flatnonzero(scan.reviewed_labels).tolist() == indices[:10].tolist()
    assert np.flatnonzero(scan.untouched_labels == TERRAIN).tolist() == indices[12:].tolist()

    (export_directory / "Finished.txt").touch()
    assert import_labels(project_directory)[0].record.label_counts.confirmed == unchanged_counts
    scans = read_scans(project_directory)
    assert not any(scan.untouched_labels.any() for scan in scans.values())
    assert len(scans) == 12

    assert import_labels(project_directory, finished=False)[0].record.label_counts == unfinished_counts
    assert import_labels(project_directory)[0].record is None
    set_labels(export_directory, 20, ROAD)
    assert not import_labels(project_directory)[0].record.finished


def test_finished_does_not_confirm_files_that_were_never_submitted(project_directory, export_directory, tmp_path):
    submission = tmp_path / "r1d1"
    (submission / "labels").mkdir(parents=True)
    shutil.copy(export_directory / "labels" / "000000.label", submission / "labels")
    set_labels(submission, 0, ROAD)
    import_labels(project_directory, [submission])
    [result] = import_labels(project_directory, ["r1d1"], finished=True)
    assert result.record.label_counts.confirmed == {"terrain": result.export.manifest.files[0].point_count - 1}


def test_exported_labels_are_exact_and_static_labels_propagate_to_omitted_scans(project_directory, export_directory):
    label_disc(export_directory, finished=True)
    import_labels(project_directory)
    scans = read_scans(project_directory)
    assert list(scans) == list(range(12))
    for scan_index, scan in scans.items():
        x, y = compute_map_xy(scan)
        expected = np.where(np.hypot(x - 3, y) <= 4, get_truth(scan), 0)
        is_omitted = 3 < scan_index < 9
        if is_omitted:
            expected[expected == PERSON] = 0
        assert scan.reviewed_labels.tolist() == expected.tolist()
        assert scan.disc_indices.tolist() == np.where(expected, 0, -1).tolist()
    assert set(scans[5].reviewed_labels) == {0, ROAD, BUILDING}
    assert list(read_scans(project_directory, stride=5)) == [0, 5, 10]
    assert len(read_scans(project_directory, max_scans_per_disc=3)) == 3


def test_moving_object_retains_its_class_and_is_not_propagated(project_directory, export_directory):
    for stem, frame, indices in read_exported_scans(export_directory):
        set_labels(export_directory, frame.truth.ids[indices] == BUILDING_ID, PERSON + MOVING_OFFSET, stem)
    import_labels(project_directory)
    scans = read_scans(project_directory)
    assert list(scans) == [0, 1, 2, 3, 9, 10, 11]
    assert scans[3].reviewed_labels.tolist() == np.where(get_truth(scans[3]) == BUILDING, PERSON, 0).tolist()


def test_changed_label_overrides_confirmed_label_where_discs_overlap(project_directory, export_directory, tmp_path):
    label_disc(export_directory)
    _, second_export = export_discs(add_round(project_directory, [tmp_path / "log"], scan_index=11))
    set_labels(second_export.directory, 0, BUILDING)
    (second_export.directory / "FINISHED").touch()
    import_labels(project_directory)
    scan = read_scans(project_directory)[10]
    x, y = compute_map_xy(scan)
    disc_masks = [np.hypot(x - centre_x, y) <= 4 for centre_x in (3, 6)]
    is_valid = get_truth(scan) > 0
    expected_labels = np.select(disc_masks, [get_truth(scan).astype(int), TERRAIN])
    assert scan.reviewed_labels[is_valid].tolist() == expected_labels[is_valid].tolist()
    assert scan.disc_indices[is_valid].tolist() == np.select(disc_masks, [0, 1], -1)[is_valid].tolist()


def test_each_change_creates_an_import_and_an_earlier_import_can_be_restored(project_directory, export_directory):
    set_labels(export_directory, slice(10), ROAD)
    assert import_changes(project_directory) == {"road": 10}
    assert import_labels(project_directory)[0].record is None
    set_labels(export_directory, slice(8), TERRAIN)
    set_labels(export_directory, 9, PERSON)
    assert import_changes(project_directory) == {"road": 1, "person": 1}
    imports_directory = project_directory / "returned" / "r1d1"
    assert import_changes(project_directory, imports_directory / "001", replace=True) == {"road": 10}
    assert import_changes(project_directory) == {"road": 10}
    assert sorted(path.name for path in imports_directory.glob("0*")) == ["001", "002", "003"]


def test_copies_are_merged_and_a_stale_copy_reverts_nothing(project_directory, export_directory, tmp_path):
    first_copy = shutil.copytree(export_directory, tmp_path / "copies" / "first")
    second_copy = shutil.copytree(export_directory, tmp_path / "copies" / "second")
    set_labels(first_copy, slice(10), ROAD)
    set_labels(second_copy, slice(20, 25), PERSON)
    zip_path = shutil.make_archive(tmp_path / "both", "zip", tmp_path, "copies")
    assert import_changes(project_directory, zip_path) == {"road": 10, "person": 5}
    assert import_changes(project_directory) == {"road": 10, "person": 5}
    set_labels(first_copy, [0, 10], [TERRAIN, ROAD])
    assert import_changes(project_directory, first_copy) == {"road": 10, "person": 5}
    set_labels(first_copy, slice(3), TERRAIN)
    assert import_changes(project_directory, first_copy) == {"road": 8, "person": 5}
    assert import_changes(project_directory, zip_path) == {"road": 8, "person": 5}
    set_labels(export_directory, 30, BUILDING)
    assert import_changes(project_directory) == {"road": 8, "building": 1, "person": 5}


def test_copy_reverts_changes_only_if_it_is_a_continuation(project_directory, export_directory, tmp_path, caplog):
    def import_copy(name, road_indices):
        directory = shutil.copytree(export_directory, tmp_path / name)
        set_labels(directory, road_indices, ROAD)
        return import_changes(project_directory, directory)

    assert import_copy("original", slice(40)) == {"road": 40}
    assert import_copy("older", slice(38)) == {"road": 40}
    assert "lacks some changes of import 1" in caplog.text
    assert import_copy("continuation", slice(2, 50)) == {"road": 48}
    assert import_copy("independent copy", slice(12, 65)) == {"road": 63}


def test_restored_directory_does_not_reapply_superseded_labels(project_directory, export_directory, tmp_path):
    copy_directory = shutil.copytree(export_directory, tmp_path / "copy")
    set_labels(export_directory, slice(10), ROAD)
    set_labels(copy_directory, slice(20, 25), PERSON)
    import_changes(project_directory, "r1d1", copy_directory)
    shutil.rmtree(export_directory)
    export_discs(project_directory, ["r1d1"])
    set_labels(copy_directory, slice(20, 25), BUILDING)
    assert import_changes(project_directory, copy_directory) == {"road": 10, "building": 5}
    assert import_changes(project_directory) == {"road": 10, "building": 5}
    set_labels(export_directory, 0, TERRAIN)
    assert import_changes(project_directory) == {"road": 9, "building": 5}


@pytest.mark.parametrize("origin", [(0, 0, 0), (30, 7, 1)])
def test_labels_propagate_to_an_added_log_until_it_is_reviewed(project_directory, export_directory, tmp_path, origin):
    label_disc(export_directory, finished=True)
    import_labels(project_directory)
    updated_log = write_scene_log(tmp_path / "updated poses", origin=origin)
    added_log = write_scene_log(tmp_path / "added", write_bag, x_positions=(2.5,), start_time_s=9, origin=origin)
    add_round(project_directory, [added_log, updated_log], scan_index=0)

    def read_added_scan():
        """Return the scan, and the x and y of its points in the original map frame."""
        scans = read_labelled_scans(read_project(project_directory), CLASSES)
        [scan] = (scan for scan in scans if scan.frame.scan.stamp_ns > 8e9)
        x, y = (scan.frame.scan.xyz @ scan.frame.map_from_lidar[:2, :3].T + (2.5, 0)).T
        return scan, x, y

    scan, x, y = read_added_scan()
    is_static_in_disc = (np.hypot(x - 3, y) <= 4) & (get_truth(scan) != PERSON)
    assert scan.reviewed_labels.tolist() == (get_truth(scan) * is_static_in_disc).tolist()
    assert set(scan.reviewed_labels) == {0, ROAD, BUILDING}

    _, second_export = export_discs(project_directory)
    set_labels(second_export.directory, 0, PERSON)
    import_labels(project_directory, [second_export.directory], finished=True)
    scan, x, y = read_added_scan()
    assert not (scan.reviewed_labels[np.hypot(x - 2.5, y) <= 4] == ROAD).any()


def test_classes_added_by_labellers_match_by_name_and_are_not_drivable(project_directory, export_directory, tmp_path):
    copy_directory = shutil.copytree(export_directory, tmp_path / "copy")
    _, frame, indices = next(read_exported_scans(export_directory))
    ground_indices = np.flatnonzero(frame.truth.ids[indices] == ROAD_ID)
    wall_indices = np.flatnonzero(frame.truth.ids[indices] == BUILDING_ID)
    for directory, class_id, name, point_indices in [
        (export_directory, 40, "mud", ground_indices[:5]),
        (copy_directory, 40, "crate", wall_indices),
        (copy_directory, 41, "Mud", ground_indices[5:7]),
    ]:
        add_class_entry(directory, class_id, name)
        set_labels(directory, point_indices, class_id)
    add_class_entry(export_directory, 42, "unused")
    assert import_changes(project_directory, "r1d1", copy_directory) == {"mud": 7, "crate": 4}
    classes = build_class_table(read_project(project_directory), load_model())
    assert list(classes)[len(CLASSES) :] == [
        SemanticClass(name="mud", colour=(9, 8, 7), drivable=False, ground=True),
        SemanticClass(name="crate", colour=(9, 8, 7), drivable=False, ground=False),
    ]
    assert np.count_nonzero(read_scans(project_directory, classes)[5].reviewed_labels == classes.get_label("mud")) == 7


def test_a_labelled_class_stays_non_drivable_when_a_later_model_defines_its_name(project_directory, export_directory):
    add_class_entry(export_directory, 40, "gravel")
    set_labels(export_directory, slice(None), 40)
    import_labels(project_directory)
    starter = load_model()
    classes = ClassTable((*CLASSES, SemanticClass(name="gravel", colour=(1, 2, 3), drivable=True)))
    later_model = replace(starter, card=starter.card.model_copy(update={"classes": classes}))
    project_classes = build_class_table(read_project(project_directory), later_model)
    assert not project_classes.drivable[project_classes.get_label("gravel")]


def test_ground_flag_is_inferred_for_a_custom_class_that_is_already_in_the_model(project_directory):
    classes = ClassTable((*CLASSES, SemanticClass(name="mud", colour=(1, 2, 3))))
    starter = load_model()
    model = replace(starter, card=starter.card.model_copy(update={"classes": classes}))
    add_classes(project_directory, ["mud", "building,red"])
    [export] = export_discs(project_directory, model=model)
    _, frame, indices = next(read_exported_scans(export.directory))
    for truth_id, name in ((ROAD_ID, "mud"), (BUILDING_ID, "building")):
        set_labels(export.directory, frame.truth.ids[indices] == truth_id, classes.get_label(name))
    import_labels(project_directory)
    project_classes = build_class_table(read_project(project_directory), model)
    assert [entry.name for entry in project_classes if entry.ground] == ["water", "mud"]


@pytest.mark.parametrize(
    ("corrupt_submission", "message"),
    [
        (lambda root: (root / "labels" / "000002.label").write_bytes(b"1234"), "000002.label has 4 bytes"),
        (lambda root: set_labels(root, 3, 72, "000004"), "000004.label has the ids 72"),
        (lambda root: set_labels(root, 3, CLASSES.get_label("sky")), "does not list"),
        (lambda root: (root / "labels" / "000099.label").touch(), "matches no scan"),
        (lambda root: replace_bytes(root / "labels.xml", b">terrain<", b">mud<"), "id 3, which is used by 'terrain'"),
        (lambda root: replace_bytes(root / "labels.xml", b"</config>", b""), "not valid XML"),
        (lambda root: add_class_entry(root, "x", "mud"), "valid integer"),
        (lambda root: replace_bytes(root / "manifest.json", b'\n "id": "', b'\n "id": "0'), "another export's"),
        (lambda root: replace_bytes(root / "manifest.json", b'"version": 1', b'"version": 2'), "format version 2"),
        (lambda root: shutil.rmtree(root / "labels"), "no labels/"),
    ],
)
def test_invalid_submission_is_rejected_and_the_others_are_imported(
    project_directory, tmp_path, corrupt_submission, message
):
    exports = export_discs(add_round(project_directory, [tmp_path / "log"], scan_index=11))
    for export in exports:
        set_labels(export.directory, 0, ROAD)
    corrupt_submission(exports[0].directory)
    rejected, accepted = import_labels(project_directory)
    assert message in rejected.error
    assert rejected.export.reload_imports().imports == []
    assert accepted.record.number == 1
    assert not list(project_directory.rglob(".partial*"))


def test_source_that_is_not_a_disc_of_the_project_is_rejected(project_directory, export_directory, tmp_path):
    [unrelated_export] = export_discs(add_round(tmp_path / "other", [tmp_path / "log"]))
    for source, message in [
        (unrelated_export.directory, "another project"),
        ("r9d9", "r1d1"),
        (export_directory / "poses.txt", "not a zip"),
        (export_directory / "velodyne", "contains no exported disc"),
        (tmp_path / "log", "no manifest.json"),
    ]:
        with pytest.raises(UgvsegError, match=message):
            import_labels(project_directory, [source])


def test_labels_are_saved_without_log_or_round_and_propagated_later(
    project_directory, export_directory, tmp_path, caplog
):
    label_disc(export_directory)
    shutil.rmtree(project_directory / "rounds")
    moved_log = (tmp_path / "log").rename(tmp_path / "moved")
    [result] = import_labels(project_directory)
    assert result.record.number == 1
    assert result.export.read_propagation_summary() is None
    assert "saved, but not yet propagated" in caplog.text
    moved_log.rename(tmp_path / "log")
    assert import_labels(project_directory)[0].export.read_propagation_summary().scan_count == 12


def test_written_label_files_cover_whole_scans(project_directory, export_directory, tmp_path):
    label_disc(export_directory)
    import_labels(project_directory)
    assert write_label_files(read_project(project_directory), CLASSES, tmp_path / "output") == 12
    [path] = (tmp_path / "output").glob("log-*/labels/000005.label")
    assert np.fromfile(path, "<u4").tolist() == read_scans(project_directory)[5].reviewed_labels.tolist()


def test_second_writer_is_rejected(project_directory, export_directory):
    set_labels(export_directory, 0, ROAD)
    with lock_project(project_directory):
        for command in (import_labels, export_discs):
            with pytest.raises(UgvsegError, match="another process"):
                command(project_directory)
    assert import_changes(project_directory) == {"road": 1}
