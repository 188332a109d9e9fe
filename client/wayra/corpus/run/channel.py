"""Passing Python objects of some megabytes between two processes of a job.

All of a job's bytes pass through the process that reads and writes, so it must do little for each.
`multiprocessing.Pipe` receives a large message in small pieces, and takes the GIL to allocate and
copy each of them. Here a message's Arrow buffers are sent from where they lie, and each is received
in one call, so their bytes are never copied under the GIL.
"""

import copyreg
import io
import pickle
import socket
from array import array
from contextlib import suppress
from typing import Any

import pyarrow as pa

from wayra.corpus.write.serializing import read_arrow_streams, to_arrow_stream

_SOCKET_BUFFER_BYTES = 4 << 20


class Channel:
    """One end of a pair of sockets. If the other end is gone, its methods raise `OSError`."""

    def __init__(self, end: socket.socket) -> None:
        self._socket = end
        end.setblocking(True)
        with suppress(OSError):  # Some systems refuse this size, where others lower it.
            end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SOCKET_BUFFER_BYTES)

    def send(self, message: object) -> None:
        """Send an object that can be pickled."""
        pickled = io.BytesIO()
        buffers: list[pickle.PickleBuffer] = []
        pickler = pickle.Pickler(pickled, pickle.HIGHEST_PROTOCOL, buffer_callback=buffers.append)
        pickler.dispatch_table = copyreg.dispatch_table | {pa.Table: _reduce_table}
        pickler.dump(message)
        parts = [pickled.getbuffer(), *(buffer.raw() for buffer in buffers)]
        self._socket.sendall(array("q", [len(parts), *map(len, parts)]))
        for part in parts:
            self._socket.sendall(part)

    def receive(self) -> Any:
        """Wait for the next object."""
        (part_count,) = self._receive_integers(1)
        pickled, *buffers = map(self._receive_bytes, self._receive_integers(part_count))
        return pickle.loads(pickled, buffers=buffers)

    def close(self) -> None:
        self._socket.close()

    def _receive_integers(self, count: int) -> list[int]:
        return self._receive_bytes(8 * count).cast("q").tolist()

    def _receive_bytes(self, size: int) -> memoryview:
        # Unlike a bytearray, Arrow's buffer is not first filled with zeros.
        buffer = memoryview(pa.allocate_buffer(size)).cast("B")
        received = 0
        while received < size:
            count = self._socket.recv_into(buffer[received:], 0, socket.MSG_WAITALL)
            if count == 0:
                raise ConnectionError("the other process has ended")
            received += count
        return buffer


def _reduce_table(table: pa.Table) -> tuple[Any, ...]:
    """Pickle a table as a stream. Arrow itself would send all the rows around a slice too."""
    return _read_table, (to_arrow_stream(table),)


def _read_table(stream: pa.Buffer) -> pa.Table:
    (table,) = read_arrow_streams(pa.BufferReader(stream))
    return table
