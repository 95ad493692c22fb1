"""Checksums and number theory."""

import numpy as np

from .catalogue import program


def random_bytes(rng, n):
    return (rng.integers(0, 256, n, dtype=np.uint8),)


@program(random_bytes, size=100_000, small=20)
def crc32(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= int(byte)
        for _ in range(8):
            crc = (crc >> 1) ^ 0xEDB88320 if crc & 1 else crc >> 1
    return crc ^ 0xFFFFFFFF


@program(lambda rng, n: (n,), size=12_000, small=30)
def longest_collatz(limit):
    record, holder = 0, 1
    for start in range(1, limit):
        n, steps = start, 0
        while n != 1:
            if n % 2 == 0:
                n //= 2
            else:
                n = 3 * n + 1
            steps += 1
        if steps > record:
            record, holder = steps, start
    return holder, record


@program(lambda rng, n: (rng.integers(0, 256, n, dtype=np.uint8),), size=200_000, small=20, held_back=True)
def adler32(data):
    a, b = 1, 0
    for byte in data:
        a = (a + int(byte)) % 65521
        b = (b + a) % 65521
    return (b << 16) | a


@program(lambda rng, n: (n,), size=150_000, small=30, held_back=True)
def totients(limit):
    phi = np.arange(limit + 1)
    for p in range(2, limit + 1):
        if phi[p] == p:
            phi[p::p] -= phi[p::p] // p
    return phi
