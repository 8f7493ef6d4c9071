"""How the fused kernels cut up their products."""

from typing import NamedTuple, Self


class Tile(NamedTuple):
    height: int  # rows of the result
    breadth: int  # its columns
    step: int  # depth that one turn of the loop takes
    warps: int
    stages: int  # turns that are being loaded at once
    split: int = 1  # warps that each take a `step` of their own

    @property
    def options(self) -> dict[str, int]:
        sizes = {"height": self.height, "breadth": self.breadth, "step": self.step}
        return sizes | {"num_warps": self.warps, "num_stages": self.stages}

    def within(self, shared_memory: int, itemsize: int, weights: int = 1) -> Self:
        """With no more stages than the GPU has room for."""
        stage = (self.height + weights * self.breadth) * self.step * self.split * itemsize
        return self._replace(stages=max(1, min(self.stages, shared_memory // stage)))


def for_product(kind: str, rows: int, width: int, depth: int) -> Tile:
    if kind == "extend":
        return Tile(64, 64, 32, 4, 4) if rows * width < 2e6 else Tile(128, 64, 32, 8, 4)
    if kind == "mish":
        return Tile(64, 32, 64, 4, 4) if rows < 500 else Tile(128, 64, 64, 4, 4)
    if rows <= 16:
        return Tile(16, 16 if kind != "swiglu" else 32, 128, 4, 5)
    if rows <= 256:
        return Tile(64, 32 if kind == "close" else 64, 128, 4, 4)
    if rows <= 1000:
        return Tile(64, 64, 64, 4, 5) if kind == "close" else Tile(128, 64, 64, 4, 4)
    return Tile(128, 64, 64, 8, 4) if kind == "close" else Tile(128, 128, 64, 8, 3)
