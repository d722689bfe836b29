"""Short content hashes, which key caches and identify a model in stored curves and labelling projects.

Callers list each field by name, so adding a field to a class changes no fingerprint. The names, their order and their
JSON encoding are part of the stored formats. Include a new field only when its value differs from the default.
"""

import hashlib
from collections.abc import Mapping

from pydantic import TypeAdapter

from ugvseg.classes import ClassTable

FINGERPRINT_LENGTH = 16
# Released fingerprints use pydantic's float format (1e-7), which differs from the json module's (1e-07).
_JSON_ENCODER = TypeAdapter(dict[str, object])


def compute_fingerprint(*parts: bytes | Mapping[str, object]) -> str:
    """Hash raw bytes and mappings of named JSON values, in order."""
    digest = hashlib.sha256()
    for part in parts:
        part_bytes = part if isinstance(part, bytes) else _JSON_ENCODER.dump_json(dict(part))
        digest.update(part_bytes)
    return digest.hexdigest()[:FINGERPRINT_LENGTH]


def get_class_fingerprint_fields(classes: ClassTable) -> list[dict[str, object]]:
    class_fields = []
    for entry in classes:
        fields: dict[str, object] = {
            "name": entry.name,
            "colour": entry.colour,
            "drivable": entry.drivable,
            "has_points": entry.has_points,
        }
        if entry.ground:
            fields["ground"] = True
        class_fields.append(fields)
    return class_fields
