"""Used from Cython only: see tiles.pxd."""

__pyx_capi__: dict[str, object]
