"""Training curves as TensorBoard event files.

This calls tensorboardX's record writer and not its ``SummaryWriter``, which writes from a thread. When a write fails,
as on a full disk, that thread dies and ``add_scalar`` soon blocks for ever (measured with tensorboardX 2.6.5 under a
limit on file size). Here the failure is an ``OSError`` in the training loop.
"""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import RecordWriter

_FLUSH_SECONDS = 5


class ScalarLog:
    """A log of scalars by step. Without a writer, as on all ranks but 0, it discards them."""

    def __init__(self, writer: RecordWriter | None) -> None:
        self._writer = writer
        self._flushed = time.monotonic()

    def add(self, step: int, values: dict[str, float | None]) -> None:
        """Log the values of one step, leaving out those that are ``None``."""
        scalars = [Summary.Value(tag=tag, simple_value=value) for tag, value in values.items() if value is not None]
        self.write(step=step, summary=Summary(value=scalars))
        if time.monotonic() > self._flushed + _FLUSH_SECONDS:
            self.flush()

    def write(self, **content: int | str | Summary | SessionLog) -> None:
        """Write one event with these fields."""
        if self._writer is not None:
            self._writer.write(Event(wall_time=time.time(), **content).SerializeToString())

    def flush(self) -> None:
        """Pass buffered events on to the file."""
        self._flushed = time.monotonic()
        if self._writer is not None:
            self._writer.flush()


@contextmanager
def scalar_log(folder: Path, first_step: int, enabled: bool) -> Iterator[ScalarLog]:
    """Open a new event file in ``folder``. It supersedes what an earlier attempt logged from ``first_step`` on."""
    if not enabled:
        yield ScalarLog(None)
        return
    folder.mkdir(exist_ok=True)
    with closing(RecordWriter(str(folder.resolve() / f"events.out.tfevents.{time.time():.6f}"))) as writer:
        log = ScalarLog(writer)
        log.write(file_version="brain.Event:2")
        log.write(step=first_step, session_log=SessionLog(status=SessionLog.START))
        yield log
