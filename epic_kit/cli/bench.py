"""`epic bench-kernels`."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from epic_kit.cli.common import ForceOption, print_table
from epic_kit.core.errors import EpicError

if TYPE_CHECKING:
    from epic_kit.bench import Benchmark, Row

app = typer.Typer()

CASES_HELP = (
    "default, 64-tokens, paper-released, paper, odd-resident, odd-few-tokens or odd-streaming. Repeat for several."
)


def _size(text: str) -> typer.models.OptionInfo:
    return typer.Option(min=1, help=text, rich_help_panel="A shape of your own (changes --case, or else 64-tokens)")


@app.command("bench-kernels")
def bench_kernels(
    case: Annotated[list[str] | None, typer.Option(help=CASES_HELP, show_default="all")] = None,
    json: Annotated[Path | None, typer.Option(dir_okay=False, help="Also write the results to this file.")] = None,
    force: ForceOption = False,
    minutes: Annotated[float, typer.Option(min=0, help="Begin no compiled peer that would end after this.")] = 7,
    members: Annotated[int | None, _size("Members trained together.")] = None,
    batch: Annotated[int | None, _size("Windows per member.")] = None,
    window: Annotated[int | None, _size("Steps in a window.")] = None,
    inputs: Annotated[int | None, _size("Tracks or sensors.")] = None,
    patch: Annotated[int | None, _size("Steps in a token.")] = None,
    width: Annotated[int | None, _size("Width of a token.")] = None,
    heads: Annotated[int | None, _size("Attention heads.")] = None,
    layers: Annotated[int | None, _size("Layers in an encoder.")] = None,
    mlp_width: Annotated[int | None, _size("Hidden width of the MLP.")] = None,
) -> None:
    """Check each kernel's outputs and gradients against float64, then time it against PyTorch.

    Without a GPU the checks run in Triton's interpreter, and nothing is timed.
    """
    from epic_kit.core.files import require_writable

    if json:
        require_writable(json, force=force)
    from epic_kit import bench

    sizes = {"members": members, "batch": batch, "window": window, "inputs": inputs, "patch": patch}
    sizes |= {"width": width, "heads": heads, "layers": layers, "mlp_width": mlp_width}
    result = bench.bench_kernels(case or (), {key: size for key, size in sizes.items() if size}, minutes)
    show(result)
    if json:
        result.write_json(json, force)
    if failed := [f"{check.operator} in {check.case}" for check in result.checks if not check.passed]:
        raise EpicError(f"More than twice PyTorch's error: {', '.join(failed)}.")
    if not result.checks:
        raise EpicError("Every check ran out of memory. Lower --batch or --width.")


def show(result: "Benchmark") -> None:
    print_table("Shapes", ["case", "shape"], {row.case: row.shape for row in result.rows}.items())
    print_table(
        f"\nRelative errors of outputs and gradients in {result.dtype} against float64 (allowed: twice PyTorch's)",
        ["case", "operator", "tensors", "largest error", "times PyTorch's, at worst", ""],
        (
            [
                c.case,
                c.operator,
                str(c.tensors),
                f"{c.error:.1e}",
                f"{c.ratio:.2f}",
                "ok" if c.passed else f"FAILED: {c.worst}",
            ]
            for c in result.checks
        ),
    )
    if result.unchecked:
        typer.echo(f"Not checked, for lack of memory: {', '.join(result.unchecked)}.")
    if result.gpu is None:
        typer.echo("\nTimed nothing: the checks ran on the CPU, in Triton's interpreter, on shapes cut down for it.")
        return
    ceilings = f"{result.ceilings['tflop_s']:.0f} TFLOP/s and {result.ceilings['tb_s']:.2f} TB/s"
    print_table(
        f"\nThe kernels on {result.gpu}, whose ceilings measured {ceilings}",
        [
            "case",
            "what",
            "error",
            "forward ms",
            "with backward ms",
            "against best peer",
            "peak MiB",
            "of ceiling",
            "compile s",
        ],
        map(_ours, result.rows),
    )
    print_table(
        "\nThe peers, with backward",
        ["case", "what", "peer", "ms", "peak MiB", "compile s", ""],
        (line for row in result.rows for line in _peers(row)),
    )


def _ours(row: "Row") -> list[str]:
    error = "" if math.isnan(row.error) else f"{row.error:.1e}"
    if row.out_of_memory:
        return [row.case, row.what, error, "", "", "not timed: out of memory", "", "", ""]
    verdict = "no peer ran"
    if row.speedup:
        verdict = f"{row.speedup:.2f}x faster" if row.speedup >= 1 else f"{1 / row.speedup:.2f}x SLOWER"
        verdict += f" ({len(row.peers)} of {len(row.peers) + len(row.untimed)} timed)"
    times = f"{row.forward_ms:.3f}", f"{row.ms:.3f}"
    costs = f"{row.peak_mib:.0f}", f"{row.ceiling_share:.0%}", f"{row.compile_s:.1f}"
    return [row.case, row.what, error, *times, verdict, *costs]


def _peers(row: "Row") -> list[list[str]]:
    lines = [
        [
            name,
            f"{ms:.3f}",
            f"{row.peers_peak_mib[name]:.0f}",
            f"{row.peers_compile_s[name]:.1f}",
            "best" * (name == row.best_peer),
        ]
        for name, ms in sorted(row.peers.items(), key=lambda item: item[1])
    ]
    lines += [[name, "", "", "", f"not timed: {reason}"] for name, reason in row.untimed.items()]
    return [[row.case, row.what, *line] for line in lines]
