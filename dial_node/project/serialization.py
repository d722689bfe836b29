"""Conversion between the run-time records and the stored schemas. Every field is mapped explicitly."""

from dial_node.project import schemas
from dial_node.project.annotation_records import ImportRecord, LabelCounts, Manifest, ScanFile
from dial_node.project.model_records import ModelRecord, NetworkEvaluation, RetrainingRecord
from dial_node.project.records import Disc, LogRecord, Round, ScanRange, Veto
from ugvseg.logs import LogOptions
from ugvseg.schemas import decode_classes, encode_classes
from ugvseg.sensors.config import CameraConfig


def encode_round(record: Round) -> schemas.RoundV1:
    return schemas.RoundV1(
        number=record.number,
        created=record.created,
        request=record.request,
        model_fingerprint=record.model_fingerprint,
        value=record.value,
        bound=record.bound,
        logs=tuple(map(_encode_log, record.logs)),
        vetoes=tuple(map(_encode_veto, record.vetoes)),
        discs=tuple(map(_encode_disc, record.discs)),
    )


def decode_round(stored: schemas.RoundV1) -> Round:
    return Round(
        number=stored.number,
        created=stored.created,
        request=stored.request,
        model_fingerprint=stored.model_fingerprint,
        value=stored.value,
        bound=stored.bound,
        logs=tuple(map(_decode_log, stored.logs)),
        vetoes=tuple(map(_decode_veto, stored.vetoes)),
        discs=tuple(map(_decode_disc, stored.discs)),
    )


def encode_manifest(manifest: Manifest) -> schemas.ManifestV1:
    return schemas.ManifestV1(
        id=manifest.id,
        name=manifest.name,
        from_import=manifest.base_import_number,
        created=manifest.created,
        disc=_encode_disc(manifest.disc),
        logs=tuple(map(_encode_log, manifest.logs)),
        model_fingerprint=manifest.model_fingerprint,
        classes=encode_classes(manifest.classes),
        model_classes=manifest.resolved_class_count,
        files=tuple(map(_encode_scan_file, manifest.files)),
    )


def decode_manifest(stored: schemas.ManifestV1) -> Manifest:
    return Manifest(
        id=stored.id,
        name=stored.name,
        base_import_number=stored.from_import,
        created=stored.created,
        disc=_decode_disc(stored.disc),
        logs=tuple(map(_decode_log, stored.logs)),
        model_fingerprint=stored.model_fingerprint,
        classes=decode_classes(stored.classes),
        resolved_class_count=stored.model_classes,
        files=tuple(map(_decode_scan_file, stored.files)),
    )


def encode_import_record(record: ImportRecord) -> schemas.ImportV1:
    counts = record.label_counts
    return schemas.ImportV1(
        number=record.number,
        created=record.created,
        source=record.source,
        in_place=record.is_local,
        digest=record.digest,
        finished=record.finished,
        marked=record.has_finished_marker,
        missing=record.missing_stems,
        classes=encode_classes(record.classes),
        coverage=schemas.LabelCountsV1(changed=counts.changed, confirmed=counts.confirmed, untouched=counts.untouched),
    )


def decode_import_record(stored: schemas.ImportV1) -> ImportRecord:
    counts = stored.coverage
    return ImportRecord(
        number=stored.number,
        created=stored.created,
        source=stored.source,
        is_local=stored.in_place,
        digest=stored.digest,
        finished=stored.finished,
        has_finished_marker=stored.marked,
        missing_stems=stored.missing,
        classes=decode_classes(stored.classes),
        label_counts=LabelCounts(changed=counts.changed, confirmed=counts.confirmed, untouched=counts.untouched),
    )


def encode_model_record(record: ModelRecord) -> schemas.ModelV1:
    return schemas.ModelV1(
        number=record.number,
        created=record.created,
        parent=record.parent_number,
        copied_from=record.copied_from,
        retraining=encode_retraining(record.retraining) if record.retraining else None,
    )


def decode_model_record(stored: schemas.ModelV1) -> ModelRecord:
    return ModelRecord(
        number=stored.number,
        created=stored.created,
        parent_number=stored.parent,
        copied_from=stored.copied_from,
        retraining=_decode_retraining(stored.retraining) if stored.retraining else None,
    )


def encode_retraining(record: RetrainingRecord) -> schemas.RetrainingV1:
    return schemas.RetrainingV1(
        discs=record.disc_names,
        new_classes=record.new_class_names,
        camera=_encode_evaluation(record.camera),
        lidar=_encode_evaluation(record.lidar),
        taught_by_camera=record.used_distillation,
    )


def _decode_retraining(stored: schemas.RetrainingV1) -> RetrainingRecord:
    return RetrainingRecord(
        disc_names=stored.discs,
        new_class_names=stored.new_classes,
        camera=_decode_evaluation(stored.camera),
        lidar=_decode_evaluation(stored.lidar),
        used_distillation=stored.taught_by_camera,
    )


def _encode_evaluation(evaluation: NetworkEvaluation) -> schemas.NetworkEvaluationV1:
    return schemas.NetworkEvaluationV1(
        before=evaluation.current_iou, after=evaluation.candidate_iou, untrained=evaluation.skip_reason
    )


def _decode_evaluation(stored: schemas.NetworkEvaluationV1) -> NetworkEvaluation:
    return NetworkEvaluation(current_iou=stored.before, candidate_iou=stored.after, skip_reason=stored.untrained)


def _encode_log(log: LogRecord) -> schemas.LogV1:
    return schemas.LogV1(
        id=log.id,
        recording=log.recording_id,
        path=log.path,
        options=_encode_log_options(log.options),
        scans=log.scan_count,
        map=log.map,
        frame=log.map_frame,
    )


def _decode_log(stored: schemas.LogV1) -> LogRecord:
    return LogRecord(
        id=stored.id,
        recording_id=stored.recording,
        path=stored.path,
        options=_decode_log_options(stored.options),
        scan_count=stored.scans,
        map=stored.map,
        map_frame=stored.frame,
    )


def _encode_log_options(options: LogOptions) -> schemas.LogOptionsV1:
    return schemas.LogOptionsV1(
        points_topic=options.points_topic,
        cameras=None if options.cameras is None else tuple(map(_encode_camera, options.cameras)),
        odometry_topic=options.odometry_topic,
        map_frame=options.map_frame,
        poses=options.poses,
        label_field=options.label_field,
        truth_field=options.truth_field,
        label_names=options.label_names,
        max_gap_ms=options.max_gap_ms,
        deskew=options.deskew,
        surround=options.surround,
        base_frame=options.base_frame,
        transform_timeout_ms=options.transform_timeout_ms,
    )


def _decode_log_options(stored: schemas.LogOptionsV1) -> LogOptions:
    return LogOptions(
        points_topic=stored.points_topic,
        cameras=None if stored.cameras is None else tuple(map(_decode_camera, stored.cameras)),
        odometry_topic=stored.odometry_topic,
        map_frame=stored.map_frame,
        poses=stored.poses,
        label_field=stored.label_field,
        truth_field=stored.truth_field,
        label_names=stored.label_names,
        max_gap_ms=stored.max_gap_ms,
        deskew=stored.deskew,
        surround=stored.surround,
        base_frame=stored.base_frame,
        transform_timeout_ms=stored.transform_timeout_ms,
    )


def _encode_camera(camera: CameraConfig) -> schemas.CameraV1:
    return schemas.CameraV1(
        name=camera.name,
        image_topic=camera.image_topic,
        info_topic=camera.info_topic,
        time_offset_ms=camera.time_offset_ms,
        body_mask=camera.body_mask,
        rectified=camera.rectified,
        optical_frame=camera.optical_frame,
    )


def _decode_camera(stored: schemas.CameraV1) -> CameraConfig:
    return CameraConfig(
        name=stored.name,
        image_topic=stored.image_topic,
        info_topic=stored.info_topic,
        time_offset_ms=stored.time_offset_ms,
        body_mask=stored.body_mask,
        rectified=stored.rectified,
        optical_frame=stored.optical_frame,
    )


def _encode_disc(disc: Disc) -> schemas.DiscV1:
    return schemas.DiscV1(
        name=disc.name,
        shape=disc.shape,
        map=disc.map,
        centre=disc.centre,
        radius_m=disc.radius_m,
        log=disc.log_id,
        scan=disc.scan_index,
        frame=disc.scan_name,
        information=disc.information,
        covers=tuple(
            schemas.ScanRangeV1(log=scans.log_id, start=scans.start, stop=scans.stop) for scans in disc.scan_ranges
        ),
    )


def _decode_disc(stored: schemas.DiscV1) -> Disc:
    return Disc(
        name=stored.name,
        shape=stored.shape,
        map=stored.map,
        centre=stored.centre,
        radius_m=stored.radius_m,
        log_id=stored.log,
        scan_index=stored.scan,
        scan_name=stored.frame,
        information=stored.information,
        scan_ranges=tuple(ScanRange(log_id=scans.log, start=scans.start, stop=scans.stop) for scans in stored.covers),
    )


def _encode_veto(veto: Veto) -> schemas.VetoV1:
    return schemas.VetoV1(
        log=veto.log_id, centre=veto.centre, radius_m=veto.radius_m, withdraws=veto.withdrawn_disc_name
    )


def _decode_veto(stored: schemas.VetoV1) -> Veto:
    return Veto(log_id=stored.log, centre=stored.centre, radius_m=stored.radius_m, withdrawn_disc_name=stored.withdraws)


def _encode_scan_file(file: ScanFile) -> schemas.ScanFileV1:
    return schemas.ScanFileV1(
        stem=file.stem, log=file.log_id, scan=file.scan_index, frame=file.scan_name, points=file.point_count
    )


def _decode_scan_file(stored: schemas.ScanFileV1) -> ScanFile:
    return ScanFile(
        stem=stored.stem, log_id=stored.log, scan_index=stored.scan, scan_name=stored.frame, point_count=stored.points
    )
