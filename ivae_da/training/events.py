"""TensorBoard files. Events are written in this thread, so that a full disk is noticed at once."""

import time
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from tensorboard.backend.event_processing.event_file_loader import RawEventFileLoader
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from ivae_da.figures.canvas import as_image, as_tiles, mosaic, png_bytes
from ivae_da.files import atomic_write, write_bytes

SPRITE_SIDE = 32


class EventLog:
    """Cuts the earlier event files back to `step`, and goes on in a new one.

    A running TensorBoard stalls if the file that it follows is deleted, so the earlier files stay. It forgets
    the steps that were cut when it reads that a session has started again.
    """

    def __init__(self, folder: Path, step: int) -> None:
        earlier = sorted(folder.glob("events.out.tfevents.*"))
        for path in earlier:
            events = map(Event.FromString, RawEventFileLoader(str(path)).Load())
            _write_events(path, [event for event in events if event.step <= step])
        number = max((int(path.suffix[1:]) for path in earlier if path.suffix[1:].isdigit()), default=0) + 1
        self.path = folder / f"events.out.tfevents.{int(time.time())}.{number:04d}"
        start = Event(wall_time=time.time(), step=step + 1, session_log=SessionLog(status=SessionLog.START))
        # TensorBoard takes the first start that it sees for the run's beginning, and forgets nothing then.
        _write_events(self.path, [Event(wall_time=time.time(), file_version="brain.Event:2"), start, start])

    def scalars(self, step: int, values: Mapping[str, float]) -> None:
        self._append(step, [Summary.Value(tag=tag, simple_value=value) for tag, value in values.items()])

    def pictures(self, step: int, pngs: Mapping[str, bytes]) -> None:
        self._append(step, [Summary.Value(tag=tag, image=_image(png)) for tag, png in pngs.items()])

    def _append(self, step: int, values: list[Summary.Value]) -> None:
        with self.path.open("ab") as file:
            for value in values:
                event = Event(wall_time=time.time(), step=step, summary=Summary(value=[value]))
                RecordWriter(file).write(event.SerializeToString())


def _write_events(path: Path, events: list[Event]) -> None:
    # TensorBoard reads any file with "tfevents" in its name, so the unfinished copy must not have it.
    with atomic_write(path.with_name("events")) as file:
        for event in events:
            RecordWriter(file).write(event.SerializeToString())
    path.with_name("events").replace(path)


def _image(png: bytes) -> Summary.Image:
    width, height = int.from_bytes(png[16:20]), int.from_bytes(png[20:24])
    return Summary.Image(width=width, height=height, colorspace=3, encoded_image_string=png)


def as_png(picture: np.ndarray) -> bytes:
    return png_bytes(as_image(picture))


def write_projector(folder: Path, z: np.ndarray, items: np.ndarray, labels: list[str]) -> None:
    """The latents for TensorBoard's projector, with a label and a thumbnail for each."""
    tiles = as_tiles(items)
    stride = -(-max(tiles.shape[2:]) // SPRITE_SIDE)
    tiles, side = tiles[..., ::stride, ::stride], int(np.ceil(len(z) ** 0.5))
    square = np.zeros((side * side, *tiles.shape[1:]), np.float32)
    square[: len(z)] = tiles
    write_bytes(folder / "sprite.png", as_png(mosaic(square.reshape(side, side, *tiles.shape[1:]), gap=0)))
    write_bytes(folder / "labels.tsv", "".join((" ".join(label.split()) or "-") + "\n" for label in labels).encode())
    with atomic_write(folder / "latents.tsv") as file:
        np.savetxt(file, z, "%.5g", "\t")
    sprite = f'sprite {{ image_path: "sprite.png" single_image_dim: [{tiles.shape[3]}, {tiles.shape[2]}] }}'
    paths = 'tensor_name: "latents" tensor_path: "latents.tsv" metadata_path: "labels.tsv"'
    write_bytes(folder / "projector_config.pbtxt", f"embeddings {{ {paths} {sprite} }}\n".encode())
