"""Caches scores on disk, one file per chunk, so that an interrupted run resumes and a later round reuses them."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dial_node.project.directory import Project
from dial_node.project.schemas import SCAN_TABLE_DTYPE, ScanTable
from dial_node.project.score_store import ScoreCacheEntry
from dial_node.scoring.cache_key import compute_cache_key
from dial_node.scoring.chunk import Chunk, ChunkScores, ScoringJob
from dial_node.scoring.cluster import score_on_cluster
from dial_node.scoring.pooling import VoxelTable, merge_voxel_tables
from dial_node.scoring.scorer import ChunkScorer
from ugvseg.errors import UgvsegError

logger = logging.getLogger(__name__)
SCANS_PER_CHUNK = 100
FORMAT_VERSION = 2
"""Stored in each file. Increment it when the arrays or their meaning change; other versions are scored again."""
IMPLICIT_FORMAT_VERSION = 2
"""The version of the first release's files, which have no `version` array."""


class ScoreCache:
    """The scores of `jobs`, which are keyed by log id. The caller must hold the project's lock."""

    def __init__(self, project: Project, jobs: Mapping[str, ScoringJob]) -> None:
        self._jobs = jobs
        self._entries = {
            job: ScoreCacheEntry(project, log_id, compute_cache_key(job, SCANS_PER_CHUNK))
            for log_id, job in jobs.items()
        }

    def score_missing_chunks(self, cluster_address: str | None, on_progress: Callable[[int, int], None]) -> None:
        """Score and store the chunks that are not cached. `on_progress` takes the completed and total scan counts."""
        chunks = [chunk for job in self._jobs.values() for chunk in _split_into_chunks(job)]
        missing_chunks = [chunk for chunk in chunks if self._read_chunk(chunk) is None]
        total_count = sum(chunk.scan_count for chunk in chunks)
        completed_count = total_count - sum(chunk.scan_count for chunk in missing_chunks)
        if completed_count:
            logger.info("%s of %s scans have cached scores", f"{completed_count:,}", f"{total_count:,}")

        def advance_progress(scan_count: int) -> None:
            nonlocal completed_count
            completed_count += scan_count
            on_progress(completed_count, total_count)

        advance_progress(0)
        if cluster_address and missing_chunks:
            with closing(score_on_cluster(cluster_address, missing_chunks, lambda: advance_progress(0))) as results:
                for chunk, scores in results:
                    self._write_chunk(chunk, scores)
                    advance_progress(chunk.scan_count)
        else:
            with closing(ChunkScorer()) as scorer:
                for chunk in missing_chunks:
                    self._write_chunk(chunk, scorer.score_chunk(chunk, lambda: advance_progress(1)))

    def read_scans(self, log_id: str) -> ScanTable:
        return np.concatenate([np.zeros(0, SCAN_TABLE_DTYPE), *(scores.scans for scores in self._read_chunks(log_id))])

    def read_voxels(self, log_ids: Sequence[str]) -> VoxelTable:
        """Merge in log order, not completion order, so that floating-point sums are identical on a cluster."""
        return merge_voxel_tables(scores.voxels for log_id in log_ids for scores in self._read_chunks(log_id))

    def remove_stale_entries(self) -> None:
        """Remove these logs' scores under other cache keys, such as those of earlier models and options."""
        for entry in self._entries.values():
            entry.remove_stale_entries()

    def _read_chunks(self, log_id: str) -> Iterator[ChunkScores]:
        for chunk in _split_into_chunks(self._jobs[log_id]):
            scores = self._read_chunk(chunk)
            if scores is None:
                path = self._entries[chunk.job].get_chunk_path(chunk.start)
                raise UgvsegError(f"{path} was deleted or corrupted during this run; run this again")
            yield scores

    def _read_chunk(self, chunk: Chunk) -> ChunkScores | None:
        """Return None if the file is missing or corrupt, or has another format version."""
        arrays = self._entries[chunk.job].read_chunk(chunk.start)
        return _decode_scores(arrays) if arrays else None

    def _write_chunk(self, chunk: Chunk, scores: ChunkScores) -> None:
        self._entries[chunk.job].write_chunk(chunk.start, _encode_scores(scores))


def _encode_scores(scores: ChunkScores) -> dict[str, NDArray[Any]]:
    """The array names are part of the stored format."""
    return {
        "version": np.array(FORMAT_VERSION),
        "scans": scores.scans,
        "index": scores.voxels.coordinates,
        "low": scores.voxels.min_nats,
        "high": scores.voxels.max_nats,
        "total": scores.voxels.total_nats,
        "count": scores.voxels.point_counts,
    }


def _decode_scores(arrays: Mapping[str, NDArray[Any]]) -> ChunkScores | None:
    try:
        if not np.array_equal(arrays.get("version", IMPLICIT_FORMAT_VERSION), FORMAT_VERSION):
            return None
        voxels = VoxelTable(
            coordinates=arrays["index"],
            min_nats=arrays["low"],
            max_nats=arrays["high"],
            total_nats=arrays["total"],
            point_counts=arrays["count"],
        )
        return ChunkScores(voxels, arrays["scans"])
    except KeyError:
        return None


def _split_into_chunks(job: ScoringJob) -> list[Chunk]:
    starts = range(0, job.scan_count, SCANS_PER_CHUNK)
    return [Chunk(job, start, min(start + SCANS_PER_CHUNK, job.scan_count)) for start in starts]
