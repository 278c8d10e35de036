"""What was taken from PyTorch and what was left, by module."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from .._devices import advice


class Entry(NamedTuple):
    module: str
    what: str
    fused: str = ""
    refusal: str = ""


class Report:
    """A live view: it follows the calls that the model makes, and the graphs that are compiled."""

    def __init__(self, entries: Callable[[], Iterable[Entry]]) -> None:
        self._entries = entries

    def _by_module(self, text: Callable[[Entry], str]) -> dict[str, str]:
        found: dict[str, dict[str, None]] = {}
        for entry in filter(text, self._entries()):
            found.setdefault(entry.module, {})[text(entry)] = None
        return {module: "; ".join(texts) for module, texts in found.items()}

    @property
    def switched(self) -> dict[str, str]:
        """What runs on Tilewave."""
        return self._by_module(lambda entry: "" if entry.refusal else entry.what)

    @property
    def fused(self) -> dict[str, str]:
        """The prologues and epilogues that it took in."""
        return self._by_module(lambda entry: entry.fused)

    @property
    def left(self) -> dict[str, str]:
        """What stays with PyTorch, and why."""
        return self._by_module(lambda entry: entry.refusal and f"{entry.what}, as {entry.refusal}")

    def __str__(self) -> str:
        switched, fused, left = self.switched, self.fused, self.left
        lines = [f"{len(switched)} modules switched, {len(fused)} of them fused; {len(left)} left"]
        for name, what in switched.items():
            lines.append(f"  {name or 'the model'}: {what}" + (f", with {fused[name]}" if name in fused else ""))
        return "\n".join(lines + [f"  {name or 'the model'} is left: {why}" for name, why in left.items()] + advice())

    __repr__ = __str__
