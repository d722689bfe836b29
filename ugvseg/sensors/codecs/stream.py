"""The interface of a stream decoder, and its lifetime."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Generic, TypeVar

from ugvseg.errors import UgvsegError
from ugvseg.sensors.messages import RosMessage, get_stamp_ns

Output = TypeVar("Output")


class StreamDecoder(ABC, Generic[Output]):
    """Decodes one topic. An instance receives every message in arrival order, on one thread, and may keep state."""

    @staticmethod
    @abstractmethod
    def accepts_message(message: RosMessage) -> bool:
        """Whether this class decodes the message's type and format."""

    @staticmethod
    def get_stamp_ns(message: RosMessage) -> int:
        """Override this for a message type that has no header."""
        return get_stamp_ns(message)

    @abstractmethod
    def decode_message(self, message: RosMessage) -> Sequence[Output]:
        """The outputs that this message completes, oldest first. There may be none, such as before a key frame.

        This runs in the subscriber callback, so defer all work that later messages do not depend on.
        Raise `UgvsegError` for a malformed message; the instance still receives the next one.
        """


class InputStream(Generic[Output]):
    """Owns the decoder of one topic, and replaces it when the format changes or the stamps jump back.

    Only the topic's own stamps count. If a jump on another topic reset the decoder, it could discard a key frame
    that had already arrived after the jump.
    """

    def __init__(self, decoder_types: Sequence[type[StreamDecoder[Output]]]) -> None:
        """The first of `decoder_types` that accepts a message decodes it."""
        self._decoder_types = decoder_types
        self._decoder: StreamDecoder[Output] | None = None
        self._last_stamp_ns = 0

    def decode_message(self, message: RosMessage) -> Sequence[Output]:
        decoder_type = self._select_decoder_type(message)
        message_stamp_ns = decoder_type.get_stamp_ns(message)
        has_jumped_back = message_stamp_ns < self._last_stamp_ns
        if self._decoder is None or type(self._decoder) is not decoder_type or has_jumped_back:
            self._decoder = decoder_type()
        self._last_stamp_ns = message_stamp_ns
        return self._decoder.decode_message(message)

    def _select_decoder_type(self, message: RosMessage) -> type[StreamDecoder[Output]]:
        for decoder_type in self._decoder_types:
            if decoder_type.accepts_message(message):
                return decoder_type
        raise UgvsegError(f"no decoder accepts a message of type {type(message).__name__}")
