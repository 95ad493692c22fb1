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


@program(
    lambda rng, n: (rng.normal(size=(4, n, n, 16)).astype(np.float32),), size=96, small=4, held_back=True
)
def max_pooling(x, size=2):
    batch, height, width, channels = x.shape
    out = np.empty((batch, height // size, width // size, channels), dtype=x.dtype)
    for n in range(batch):
        for i in range(height // size):
            for j in range(width // size):
                patch = x[n, i * size : (i + 1) * size, j * size : (j + 1) * size, :]
                out[n, i, j] = patch.max(axis=(0, 1))
    return out


@program(
    lambda rng, n: (rng.integers(0, 256, (n, n + 7), dtype=np.uint8),), size=100, small=5, held_back=True
)
def sobel(image):
    Kx = np.array([[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]])
    Ky = Kx.T
    padded = np.pad(image.astype(float), 1, mode="edge")
    edges = np.zeros(image.shape)
    for i in range(image.shape[0]):
        for j in range(image.shape[1]):
            region = padded[i : i + 3, j : j + 3]
            edges[i, j] = np.hypot(np.sum(region * Kx), np.sum(region * Ky))
    return edges / edges.max()
