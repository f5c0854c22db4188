"""The competition's results, from the organisers' per-file scores, and the test for being scored on the same files."""

from collections.abc import Mapping
from dataclasses import dataclass

ENTRIES = (
    "PSU (its code trains across folds, and so on test labels)",
    "CARElab (the best entry without a leak found)",
    "Queens",
    "UBA",
    "VSL (the paper's model)",
)
ROUNDING = 0.00051


@dataclass(frozen=True)
class Board:
    files: str
    constant: tuple[float, ...]  # scenarios 1 to 4
    scores: tuple[tuple[float, ...], ...]  # for each of the entries: scenarios 1 to 4, then all


BOARDS = (
    Board(
        "all 960 test files",
        (1.574, 1.279, 1.275, 1.272),
        (
            (1.124, 0.873, 0.783, 0.827, 0.902),
            (0.927, 1.091, 1.431, 1.304, 1.188),
            (0.981, 1.015, 1.570, 1.386, 1.238),
            (0.856, 1.265, 1.557, 1.440, 1.279),
            (1.571, 1.341, 1.512, 1.361, 1.446),
        ),
    ),
    Board(
        "the public half of the test files",
        (1.604, 1.252, 1.226, 1.270),
        (
            (1.095, 0.879, 0.682, 0.807, 0.866),
            (0.886, 1.058, 1.395, 1.293, 1.158),
            (0.984, 1.004, 1.539, 1.353, 1.220),
            (0.813, 1.276, 1.524, 1.414, 1.257),
            (1.616, 1.295, 1.490, 1.325, 1.431),
        ),
    ),
)


def board_for(constant: Mapping[int, float], files: int) -> Board | None:
    """The board for these labels, recognised by their number and by what the constant scores in each scenario."""
    share = files / (240 * len(constant))
    board = BOARDS[0] if share == 1 else BOARDS[1] if abs(share - 0.5) < 0.1 else None
    same = board and all(abs(board.constant[scenario - 1] - rmse) < ROUNDING for scenario, rmse in constant.items())
    return board if same else None
