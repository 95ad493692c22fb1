"""Used from Cython only: see tiles.pxd."""
