"""Third-party weights on Hugging Face. Only safetensors files are used, and each is verified by its SHA-256."""

import hashlib
import logging
import os
from dataclasses import dataclass
from pathlib import Path

from ugvseg.errors import UgvsegError

logger = logging.getLogger(__name__)

WEIGHTS_FILE = "model.safetensors"
MAX_TIMEOUT_S = 86_400
"""A timeout of over 24 days, which users set to disable it, overflows in the Hugging Face client's HTTP library."""
_CHUNK_BYTES = 1 << 20


@dataclass(frozen=True)
class PretrainedWeights:
    repository: str
    revision: str
    sha256: str
    size_mb: int
    licence: str
    option: str
    """The command-line option that takes a local copy."""

    @property
    def url(self) -> str:
        return f"https://huggingface.co/{self.repository}/resolve/{self.revision}/{WEIGHTS_FILE}"


DINOV2_SMALL = PretrainedWeights(
    repository="facebook/dinov2-small",
    revision="ed25f3a31f01632728cabb09d1542f84ab7b0056",
    sha256="ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
    size_mb=88,
    licence="Apache-2.0",
    option="--teacher-weights",
)
RESNET18 = PretrainedWeights(
    repository="timm/resnet18.a1_in1k",
    revision="491b427b45c94c7fb0e78b5474cc919aff584bbf",
    sha256="80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
    size_mb=47,
    licence="Apache-2.0",
    option="--backbone",
)


def fetch_weights(weights: PretrainedWeights, local_path: Path | None = None) -> Path:
    """Return the verified file: `local_path`, or Hugging Face's cached copy, or a download that is logged first."""
    path = local_path or _download_weights(weights)
    actual_sha256 = _compute_sha256(path)
    if actual_sha256 != weights.sha256:
        raise UgvsegError(
            f"{path} is not the {WEIGHTS_FILE} of {weights.repository}: its SHA-256 is {actual_sha256}, "
            f"expected {weights.sha256}; replace it with {weights.url}"
        )
    return path


def _download_weights(weights: PretrainedWeights) -> Path:
    alternative = f"or download {weights.url} and pass it as {weights.option}"
    # huggingface_hub reads this on import. Without it, requests describe the machine's software.
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    try:
        import huggingface_hub.constants  # An optional dependency.
    except ImportError as error:
        raise UgvsegError(
            f"downloading {weights.repository} needs huggingface_hub: in the checkout, run pip install '.[teacher]', "
            f"{alternative}"
        ) from error
    cached_path = huggingface_hub.try_to_load_from_cache(weights.repository, WEIGHTS_FILE, revision=weights.revision)
    if isinstance(cached_path, str):
        return Path(cached_path)
    logger.warning(
        "Downloading %s (%d MB, %s) from Hugging Face. To use a local file instead, pass %s.",
        weights.repository,
        weights.size_mb,
        weights.licence,
        weights.option,
    )
    constants = huggingface_hub.constants
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, MAX_TIMEOUT_S)
    try:
        path = huggingface_hub.hf_hub_download(weights.repository, WEIGHTS_FILE, revision=weights.revision, token=False)
    except Exception as error:  # The exception types depend on the HTTP client of the installed release.
        raise UgvsegError(
            f"cannot download {weights.repository}: {error!s:.200}; check the connection, {alternative}"
        ) from error
    return Path(path)


def _compute_sha256(path: Path) -> str:
    digest = hashlib.sha256()
    try:
        with path.open("rb") as file:
            while chunk := file.read(_CHUNK_BYTES):
                digest.update(chunk)
    except OSError as error:
        raise UgvsegError(f"cannot read the weights {path}: {error.strerror}") from error
    return digest.hexdigest()
