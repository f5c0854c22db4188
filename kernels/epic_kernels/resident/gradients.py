"""What the resident backward passes share: the way back through the norm."""

import triton
import triton.language as tl

from epic_kernels.pieces import TILE
from epic_kernels.tiles import load_tile, load_vector, standardise, standardise_backward, store_tile, store_vector


@triton.jit
def finish_backward(
    d_normed: tl.tensor,
    x: tl.tensor,
    dy: tl.tensor,
    dx: tl.tensor,
    rows: tl.tensor,
    gain: tl.tensor,
    d_gain: tl.tensor,
    d_shift: tl.tensor,
    WIDTH: tl.constexpr,
) -> None:
    """Write a tile's `dx`, through the norm and around the block, and this program's share of the norm's gradients.

    It reads `x` and `dy` again, from the cache, so that they need no registers during the caller's loop.
    """
    columns: tl.constexpr = d_normed.shape[1]
    unit, factor = standardise(load_tile(x, rows, WIDTH, WIDTH, TILE, columns), WIDTH)
    share = tl.program_id(0).to(tl.int64) * WIDTH
    store_vector(d_gain + share, tl.sum(d_normed * unit, 0), WIDTH)
    store_vector(d_shift + share, tl.sum(d_normed, 0), WIDTH)
    through = standardise_backward(d_normed * load_vector(gain, WIDTH, columns)[None, :], unit, factor, WIDTH)
    store_tile(dx, through + load_tile(dy, rows, WIDTH, WIDTH, TILE, columns), rows, WIDTH, WIDTH)
