"""Splitting an image into tiles. Tiles overlap by the receptive radius, so the result equals the untiled one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

from hdcn.inference.engines.runtime import InferenceEngine
from hdcn.utils.arguments import check_integer
from hdcn.utils.arrays import Array
from hdcn.utils.parallel import map_in_threads

Span = tuple[int, int]  # start and end index
Network = Callable[[Array], Array]  # from an input tile to the output tile
# Receives the number of newly computed pixels, which may be 0, from any thread. It may raise to cancel the work.
PixelCallback = Callable[[int], object]

_MIN_PARALLEL_SPAN = 75  # pixels; below this the overlap costs more than another thread gains


@dataclass(frozen=True)
class Tiling:
    """The maximum size of a tile, in input pixels and including the overlap, and how many tiles run at once."""

    max_height: int
    max_width: int
    receptive_radius: int
    thread_count: int

    def split_rows(self, height: int) -> list[Span]:
        """Return the row range of each tile, without its overlap."""
        return self._split_axis(height, self.max_height, multiple=1)

    def split_columns(self, width: int) -> list[Span]:
        """Return the column range of each tile, without its overlap."""
        return self._split_axis(width, self.max_width, multiple=self.thread_count)

    def process_tiles(
        self,
        process_tile: Callable[[Span, Span], int],
        tiles: Sequence[tuple[Span, Span]],
        progress_callback: PixelCallback | None,
    ) -> None:
        """Call `process_tile(rows, columns)` for all `tiles` in threads, and report the pixel count that it returns."""
        heartbeat = partial(progress_callback, 0) if progress_callback else None
        with map_in_threads(lambda tile: process_tile(*tile), tiles, self.thread_count, heartbeat) as pixel_counts:
            for pixel_count in pixel_counts:
                if progress_callback:
                    progress_callback(pixel_count)

    def _split_axis(self, length: int, max_length: int, multiple: int) -> list[Span]:
        """Return the fewest equal spans that fit `max_length`, rounded up to a `multiple` if they stay long enough."""
        overlap = 2 * self.receptive_radius
        min_count = max(1, -(-(length - overlap) // (max_length - overlap)))
        balanced_count = -(-min_count // multiple) * multiple
        max_count = length // max(_MIN_PARALLEL_SPAN, 3 * self.receptive_radius)
        count = max(min_count, min(balanced_count, max_count))
        return list(pairwise(length * index // count for index in range(count + 1)))


def plan_tiling(engine: InferenceEngine, receptive_radius: int, tile: int | None, parallel: bool) -> Tiling:
    """Return the tiling for `engine`. `tile` is in input pixels without the overlap; None is the engine's own size."""
    if tile:
        max_height = max_width = int(tile) + 2 * receptive_radius
    else:
        max_height, max_width = (max(length, 4 * receptive_radius) for length in engine.tile_size)
    return Tiling(max_height, max_width, receptive_radius, engine.thread_count if parallel else 1)


def check_tile_size(tile: object) -> None:
    """Raise ArgumentError unless `tile` is None or a positive integer."""
    if tile is not None:
        check_integer("tile", tile, minimum=1)
