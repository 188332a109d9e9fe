"""Passing Python objects of some megabytes between two processes of a job.

All of a job's bytes pass through the process that reads and writes, so it must do little for each.
`multiprocessing.Pipe` receives a large message in small pieces, and takes the GIL to allocate and
copy each of them. Here a message is received in one call.
"""

import copyreg
import io
import pickle
import socket
from contextlib import suppress
from typing import Any

import pyarrow as pa

from wayra.corpus.write.serializing import read_arrow_streams, to_arrow_stream

_LENGTH_BYTES = 8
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
        pickler = pickle.Pickler(pickled, pickle.HIGHEST_PROTOCOL)
        pickler.dispatch_table = copyreg.dispatch_table | {pa.Table: _reduce_table}
        pickler.dump(message)
        self._socket.sendall(pickled.tell().to_bytes(_LENGTH_BYTES))
        self._socket.sendall(pickled.getbuffer())

    def receive(self) -> Any:
        """Wait for the next object."""
        size = int.from_bytes(self._receive_bytes(_LENGTH_BYTES))
        return pickle.loads(self._receive_bytes(size))

    def close(self) -> None:
        self._socket.close()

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
