"""Max-pooling over overlapping regions of an image, each with a name such as "bottom left"."""

from torch import Tensor, nn
from torch.nn import functional

WHOLE_IMAGE = "anywhere"
REGIONS_PER_AXIS = 3
STRIDE_FRACTION = 0.3
"""The distance between neighbouring regions, as a fraction of the axis."""


def get_region_shape(grid: tuple[int, int]) -> tuple[int, int]:
    """Return the rows and columns of regions: 3, or 1 along an axis of under 3 positions."""
    rows, columns = (REGIONS_PER_AXIS if side >= REGIONS_PER_AXIS else 1 for side in grid)
    return rows, columns


class RegionPool(nn.Module):
    """[N, C, *grid] → [N, C, *shape]: the maximum in each region. `names` is in row-major order."""

    def __init__(self, grid: tuple[int, int]) -> None:
        super().__init__()
        self.shape = get_region_shape(grid)
        self.stride = tuple(max(1, int(STRIDE_FRACTION * side)) for side in grid)
        self.window = tuple(
            side - (count - 1) * stride
            for side, count, stride in zip(grid, self.shape, self.stride, strict=True)
        )
        rows = ("top", "", "bottom") if self.shape[0] > 1 else ("",)
        columns = ("left", "", "right") if self.shape[1] > 1 else ("",)
        middle = WHOLE_IMAGE if self.shape == (1, 1) else "centre"
        self.names = tuple(
            f"{row} {column}".strip() or middle for row in rows for column in columns
        )

    def forward(self, x: Tensor) -> Tensor:
        return functional.max_pool2d(x, self.window, self.stride)

    def get_slices(self, region_index: int) -> tuple[slice, slice]:
        """Return the rows and the columns of the grid that a region covers."""
        rows, columns = (
            slice(index * stride, index * stride + window)
            for index, stride, window in zip(
                divmod(region_index, self.shape[1]), self.stride, self.window, strict=True
            )
        )
        return rows, columns
