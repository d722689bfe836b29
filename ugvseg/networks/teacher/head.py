"""The teacher's trained part: a small convolutional head on the encoder's features, and its file."""

from pathlib import Path
from typing import Literal

from pydantic import PositiveInt, ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn import functional

from ugvseg.classes import ClassTable
from ugvseg.errors import UgvsegError
from ugvseg.files import write_atomically
from ugvseg.schemas import ClassTableV1, VersionedSchema, decode_classes, encode_classes

DEFAULT_HEAD_PATH = Path(__file__).with_name("head.safetensors")
HIDDEN_CHANNELS = 160
UPSCALE_FACTOR = 2
"""The head predicts this many cells per patch along each axis."""
FEATURE_DROPOUT_RATE = 0.2


class HeadMetadataV1(VersionedSchema):
    """Stored as JSON under the key `ugvseg` of the safetensors header."""

    version: Literal[1] = 1
    classes: ClassTableV1
    feature_count: PositiveInt
    provenance: str = ""
    licence: str = ""


class TeacherHead(nn.Module):
    def __init__(self, feature_count: int, classes: ClassTable, provenance: str = "", licence: str = "") -> None:
        super().__init__()
        self.feature_count = feature_count
        self.classes = classes
        self.provenance = provenance
        self.licence = licence
        self.dropout = nn.Dropout2d(FEATURE_DROPOUT_RATE)
        self.projection = nn.Conv2d(feature_count, HIDDEN_CHANNELS, 1)
        self.context = nn.Conv2d(HIDDEN_CHANNELS, HIDDEN_CHANNELS, 3, padding=1, groups=HIDDEN_CHANNELS)
        self.mixing = nn.Conv2d(HIDDEN_CHANNELS, HIDDEN_CHANNELS, 1)
        self.classifier = nn.Conv2d(HIDDEN_CHANNELS, len(classes) * UPSCALE_FACTOR**2, 1)

    def forward(self, features: Tensor) -> Tensor:
        """Map (N, feature_count, rows, columns) to logits (N, classes, 2 rows, 2 columns)."""
        hidden = functional.gelu(self.projection(self.dropout(features)))
        hidden = hidden + functional.gelu(self.mixing(self.context(hidden)))
        return functional.pixel_shuffle(self.classifier(hidden), UPSCALE_FACTOR)


def save_head(head: TeacherHead, path: Path) -> None:
    metadata = HeadMetadataV1(
        classes=encode_classes(head.classes),
        feature_count=head.feature_count,
        provenance=head.provenance,
        licence=head.licence,
    )
    tensors = {name: value.cpu().half().contiguous() for name, value in head.state_dict().items()}
    with write_atomically(path) as temporary_path:
        save_file(tensors, temporary_path, {"ugvseg": metadata.model_dump_json()})


def load_head(path: Path = DEFAULT_HEAD_PATH) -> TeacherHead:
    try:
        with safe_open(path, "pt") as file:
            metadata = HeadMetadataV1.model_validate_json((file.metadata() or {})["ugvseg"])
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118  # Not iterable.
        head = TeacherHead(
            metadata.feature_count, decode_classes(metadata.classes), metadata.provenance, metadata.licence
        )
        head.load_state_dict(tensors)
    except (OSError, SafetensorError, KeyError, ValidationError, RuntimeError) as error:
        raise UgvsegError(f"{path} is not a head from `ugvseg model train-teacher`: {error!s:.300}") from error
    return head.eval()
