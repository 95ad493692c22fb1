"""Image filters and neural layers, as loops over slices."""

import numpy as np

from .catalogue import program


def batch_and_filters(rng, n):
    shapes = [(2, 3, n, n), (8, 3, 3, 3), (8,)]
    return tuple(rng.normal(size=shape).astype(np.float32) for shape in shapes)


@program(batch_and_filters, size=40, small=5)
def convolution_layer(x, w, b, stride=1):
    N, _, H, W = x.shape
    F, _, KH, KW = w.shape
    out = np.zeros((N, F, (H - KH) // stride + 1, (W - KW) // stride + 1), dtype=x.dtype)
    for n in range(N):
        for f in range(F):
            for i in range(out.shape[2]):
                for j in range(out.shape[3]):
                    patch = x[n, :, i * stride : i * stride + KH, j * stride : j * stride + KW]
                    out[n, f, i, j] = np.sum(patch * w[f]) + b[f]
    return np.maximum(out, 0)


def grey_image(rng, n):
    return (rng.integers(0, 256, (n, n + 3), dtype=np.uint8),)


@program(grey_image, size=250, small=6)
def dithering(image):
    pixels = image.astype(np.float64)
    height, width = pixels.shape
    for y in range(height):
        for x in range(width):
            old = pixels[y, x]
            new = 255 if old > 127 else 0
            pixels[y, x] = new
            error = old - new
            if x + 1 < width:
                pixels[y, x + 1] += error * 7 / 16
            if y + 1 < height:
                if x > 0:
                    pixels[y + 1, x - 1] += error * 3 / 16
                pixels[y + 1, x] += error * 5 / 16
                if x + 1 < width:
                    pixels[y + 1, x + 1] += error / 16
    return pixels.astype(np.uint8)
