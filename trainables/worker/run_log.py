"""What a run prints, within a bound."""

KEPT_AT_EACH_END = 128 * 2**10


class RunLog:
    """Keeps the start and the end of a stream of bytes."""

    def __init__(self) -> None:
        self._start, self._end, self._skipped = bytearray(), bytearray(), 0

    def add(self, printed: bytes) -> None:
        room = KEPT_AT_EACH_END - len(self._start)
        self._start += printed[:room]
        self._end += printed[room:]
        if (excess := len(self._end) - KEPT_AT_EACH_END) > 0:
            del self._end[:excess]
            self._skipped += excess

    def __bytes__(self) -> bytes:
        gap = f"\n[{self._skipped:,} bytes are left out here]\n" if self._skipped else ""
        return bytes(self._start + gap.encode() + self._end)
