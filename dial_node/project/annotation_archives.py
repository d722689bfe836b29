"""The array names in the `.npz` files of an exported disc.

manifest.npz   scans          `SCAN_REFERENCE_DTYPE`: every scan that reaches the disc, whether exported or not
               kept/STEM      bool, one per point of the scan: the points in velodyne/STEM.bin, in the same order
               start/STEM     uint8: the model's label for each of those points
merged.npz     STEM           uint16: each exported point's label, plus `MOVING_OFFSET` if it is marked as moving
spread.npz     LOG_ID/INDEX   uint16: the packed label of each point of the scan
               scans          the manifest's `scans`, followed by the scans of logs that were added to the map later
               labelled       for each row of `scans`, the number of changed or confirmed labels
               spread         by label, the number of changed or confirmed labels in scans that were not exported
               ground_votes   by label; see `PropagationSummary`
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dial_node.project.annotation_records import Labels, PropagationSummary, index_by_class_name
from dial_node.project.archives import ArrayReader, ArrayWriter
from dial_node.project.schemas import ScanReferences
from ugvseg.classes import ClassTable


@dataclass(frozen=True)
class ManifestArrayReader:
    """Reads `manifest.npz`."""

    _read_array: ArrayReader

    def read_scan_references(self) -> ScanReferences:
        return self._read_array("scans")

    def read_point_mask(self, stem: str) -> NDArray[np.bool_]:
        return self._read_array(f"kept/{stem}")

    def read_initial_labels(self, stem: str) -> NDArray[np.uint8]:
        return self._read_array(f"start/{stem}")


@dataclass(frozen=True)
class ManifestArrayWriter:
    """Writes `manifest.npz`."""

    _write_array: ArrayWriter

    def write_scan_references(self, references: ScanReferences) -> None:
        self._write_array("scans", references)

    def write_scan_file(self, stem: str, point_mask: NDArray[np.bool_], initial_labels: NDArray[np.uint8]) -> None:
        self._write_array(f"kept/{stem}", point_mask)
        self._write_array(f"start/{stem}", initial_labels)


@dataclass(frozen=True)
class PropagationReader:
    """Reads `spread.npz`."""

    _read_array: ArrayReader

    def read_scan_references(self) -> ScanReferences:
        return self._read_array("scans")

    def read_reviewed_counts(self) -> NDArray[np.int64]:
        """Return the number of changed or confirmed labels in each scan."""
        return self._read_array("labelled")

    def read_packed_labels(self, reference: np.void) -> Labels:
        return self._read_array(_format_scan_key(reference))

    def read_summary(self, classes: ClassTable) -> PropagationSummary:
        return PropagationSummary(
            scan_count=int(np.count_nonzero(self.read_reviewed_counts())),
            point_counts=index_by_class_name(self._read_array("spread"), classes),
            ground_votes=index_by_class_name(self._read_array("ground_votes"), classes),
        )


@dataclass(frozen=True)
class PropagationWriter:
    """Writes `spread.npz`."""

    _write_array: ArrayWriter

    def write_packed_labels(self, reference: np.void, packed_labels: Labels) -> None:
        self._write_array(_format_scan_key(reference), packed_labels)

    def write_summary(
        self,
        references: ScanReferences,
        reviewed_counts: NDArray[np.int64],
        propagated_counts: NDArray[np.int64],
        ground_votes: NDArray[np.int64],
    ) -> None:
        self._write_array("scans", references)
        self._write_array("labelled", reviewed_counts)
        self._write_array("spread", propagated_counts)
        self._write_array("ground_votes", ground_votes)


def _format_scan_key(reference: np.void) -> str:
    return f"{reference['log']}/{reference['scan']}"
