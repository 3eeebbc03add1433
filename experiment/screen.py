"""Where moving pictures go: into a GIF, or to a window. Only the window needs a screen."""

import itertools
import os
import sys
from pathlib import Path
from typing import Any

from PIL import Image  # Pillow comes with matplotlib

from experiment import files
from nn import BadInput

GIF_FRAMES = 1000  # Pillow holds a whole GIF in memory


class Gif:
    """Collects the first GIF_FRAMES pictures."""

    def __init__(self, path: Path, fps: float) -> None:
        if path.suffix.lower() != ".gif" or not path.parent.is_dir():
            raise BadInput(f"a GIF needs a name ending in .gif, in a folder that exists: {path}")
        self.path, self.fps = path, fps
        self.pictures: list[Image.Image] = []

    def wants_more(self) -> bool:
        return len(self.pictures) < GIF_FRAMES

    def add(self, picture: Image.Image) -> None:
        if not self.pictures:  # one palette for all is much faster: these colours, and a spread
            own = picture.quantize(131, Image.Quantize.FASTOCTREE).getpalette() or []
            spread = itertools.product((0, 64, 128, 192, 255), repeat=3)
            self.palette = Image.new("P", (1, 1))
            self.palette.putpalette([*own[: 3 * 131], *itertools.chain(*spread)])
        self.pictures.append(picture.quantize(palette=self.palette, dither=Image.Dither.NONE))

    def save(self) -> None:
        first, *rest = self.pictures
        milliseconds = max(20, round(100 / self.fps) * 10)  # GIFs count in hundredths of a second
        options: Any = dict(append_images=rest, duration=milliseconds, loop=0, optimize=False)
        files.replace(self.path, lambda file: first.save(file, "GIF", save_all=True, **options))


class Window:
    """Shows pictures at a steady pace. Closing it, or Esc, acts as Ctrl-C does."""

    def __init__(self, fps: float, advice: str = "add --gif FILE to write to a file") -> None:
        if not has_screen():
            raise BadInput(f"there is no screen for a window: {advice}")
        self.pygame: Any = sys.modules["pygame"]
        self.fps, self.clock = fps, self.pygame.time.Clock()
        self.held: set[str] = set()  # the names of the keys that are down
        self.tapped: set[str] = set()  # and of those that went down since the last picture

    def wants_more(self) -> bool:
        return True

    def add(self, picture: Image.Image) -> None:
        pygame = self.pygame
        screen = pygame.display.get_surface()
        if not screen or screen.get_size() != picture.size:
            screen = pygame.display.set_mode(picture.size)
        screen.blit(pygame.image.frombytes(picture.tobytes(), picture.size, "RGB"), (0, 0))
        pygame.display.flip()
        self.clock.tick(self.fps)
        self.tapped = set()
        for event in pygame.event.get():
            if event.type == pygame.KEYDOWN:
                self.tapped.add(pygame.key.name(event.key))
                self.held.add(pygame.key.name(event.key))
            if event.type == pygame.KEYUP:
                self.held.discard(pygame.key.name(event.key))
            if event.type == pygame.QUIT or "escape" in self.tapped:
                raise KeyboardInterrupt


def has_screen() -> bool:
    displays = {"DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER"}
    if sys.platform == "linux" and displays.isdisjoint(os.environ):
        return False  # looking for one would only print complaints
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    import pygame

    try:
        pygame.display.init()
    except pygame.error:
        return False
    # With no screen SDL quietly draws to nowhere. That counts only if it was asked for.
    driver = pygame.display.get_driver()
    return driver not in ("offscreen", "dummy") or driver == os.environ.get("SDL_VIDEODRIVER")
