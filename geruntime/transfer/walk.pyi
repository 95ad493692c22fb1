"""Used from Cython only: see walk.pxd."""
