import pytest

from ugvseg.errors import UgvsegError
from ugvseg.files import Record, read_yaml, write_atomically


class Example(Record):
    name: str
    size: float


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_yaml_is_read_in_common_encodings_with_windows_line_endings(tmp_path, encoding):
    (tmp_path / "a.yaml").write_text("# comment\r\nname: no\r\n\r\nsize: 1e3  \r\n", encoding, newline="")
    assert read_yaml(Example, tmp_path / "a.yaml") == Example(name="no", size=1000)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name: a\nsize: 1,5", "size: .*1,5"),
        ("name: a\nsize: 1\nsize: 2", "duplicate key"),
        ("name: a\nsize: 1\nsise: 2", "sise"),
        ("name:\xa0a\nsize: 1", r"line 2: .*name:\\xa0a"),
        ("# only a comment", "is empty"),
        ("name: &a [*a]", "expands to more"),
        ("[" * 2000, "not valid YAML"),
    ],
)
def test_invalid_yaml_is_rejected_with_the_cause(tmp_path, text, message):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(UgvsegError, match=message):
        read_yaml(Example, tmp_path / "a.yaml")


def test_interrupted_write_preserves_the_old_file(tmp_path):
    def interrupt_write():
        with write_atomically(tmp_path / "a.txt") as temporary_path:
            temporary_path.write_text("incomplete")
            raise KeyboardInterrupt

    (tmp_path / "a.txt").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        interrupt_write()
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("a.txt", "old")]
