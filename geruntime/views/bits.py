"""The fields of a number's bit pattern."""

from geruntime.core.dtypes import HIFLOAT8
from geruntime.core.tensor import Tensor
from geruntime.views.markup import Html, tag

# The bits of sign and of exponent. The mantissa has the rest.
_WIDTHS = {
    "float64": (1, 11),
    "float32": (1, 8),
    "float16": (1, 5),
    "bfloat16": (1, 8),
    "float8_e4m3fn": (1, 4),
    "float8_e5m2": (1, 5),
    "float8_e8m0": (0, 8),
}
# HiFloat8's dot field is a prefix code for the width of the exponent. 0000 marks a denormal.
_DOTS = {"11": 4, "10": 3, "01": 2, "001": 1, "0001": 0, "0000": 0}
_TONES = {"sign": "ge-reference", "dot": "ge-reduce", "exponent": "ge-matmul", "mantissa": "ge-map"}


def bit_fields(element: Tensor) -> dict[str, str]:
    """Return the fields that one number has, by name, from the highest bit down."""
    bits = f"{int.from_bytes(element.tobytes(), 'little'):0{element.dtype.itemsize * 8}b}"
    if element.dtype.kind in "iu":
        return {
            f"bits {len(bits) - 1 - at}-{len(bits) - 8 - at}": bits[at : at + 8]
            for at in range(0, len(bits), 8)
        }
    if element.dtype is HIFLOAT8:
        dot = next(code for code in _DOTS if bits.startswith(code, 1))
        widths = {"sign": 1, "dot": len(dot), "exponent": _DOTS[dot]}
    else:
        widths = dict(zip(("sign", "exponent"), _WIDTHS[element.dtype.name], strict=True))
    fields = {}
    for name, width in {**widths, "mantissa": len(bits)}.items():
        fields[name], bits = bits[:width], bits[width:]
    return {name: field for name, field in fields.items() if field}


def bits_html(element: Tensor) -> Html:
    """Return the fields of one number, each above its name."""
    fields = (
        tag("div", tag("b", bits), tag("span", name, class_="ge-quiet"), class_=_TONES.get(name, "ge-move"))
        for name, bits in bit_fields(element).items()
    )
    return tag("div", fields, class_="ge-bits")
