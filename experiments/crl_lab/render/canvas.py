"""What all frames share: a grid of cells under a caption."""

from PIL import Image, ImageDraw, ImageFont

_LONGEST_SIDE, _NARROWEST, _CAPTION, _MARGIN = 1200, 340, 26, 8
INK = (40, 40, 40)


class Canvas:
    """A grid of cells under a caption, from which an episode's frames are made.

    Draw what never changes on `background`, through `pen`. Each frame starts as a copy of it.
    """

    def __init__(self, rows: int, columns: int) -> None:
        self.cell = max(2, min(48, _LONGEST_SIDE // columns, 720 // rows))
        width = max(_NARROWEST, columns * self.cell + 2 * _MARGIN)
        self._left = (width - columns * self.cell) // 2
        self.background = Image.new("RGB", (width, rows * self.cell + _CAPTION + _MARGIN), "white")
        self.pen = ImageDraw.Draw(self.background)
        self._font = ImageFont.load_default(14)

    def point(self, row: float, column: float) -> tuple[float, float]:
        """Return the pixel coordinates of a place in the grid. Whole numbers are the centres of cells."""
        return self._left + (column + 0.5) * self.cell, _CAPTION + (row + 0.5) * self.cell

    def square(self, row: float, column: float, radius: float = 0.5) -> list[tuple[float, float]]:
        """Return two opposite corners of the square that reaches `radius` cells around a place."""
        return [self.point(row - radius, column - radius), self.point(row + radius, column + radius)]

    def arrow(self, row: int, column: int, down: int, right: int, length: float) -> list[tuple[float, float]]:
        """Return the corners of a triangle, `length` cells long, that points `down` and `right`."""
        corners = (0.5, 0.0), (-0.5, 0.45), (-0.5, -0.45)
        return [
            self.point(
                row + length * (ahead * down + aside * right),
                column + length * (ahead * right - aside * down),
            )
            for ahead, aside in corners
        ]

    def frame(self, caption: str) -> tuple[Image.Image, ImageDraw.ImageDraw]:
        """Return a copy of the background with a caption, and a pen to draw on it."""
        image = self.background.copy()
        pen = ImageDraw.Draw(image)
        pen.text((_MARGIN, 4), caption, INK, self._font)
        return image, pen
