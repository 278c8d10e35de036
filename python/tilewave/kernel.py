"""Kernels of your own, written in C against the tile API."""

from ._kernel import Crew, Kernel, Product, Ring, Schedule, Size, Sums, Tensor, Tile

__all__ = ["Crew", "Kernel", "Product", "Ring", "Schedule", "Size", "Sums", "Tensor", "Tile"]
