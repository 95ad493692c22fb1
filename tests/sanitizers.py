"""Marks for the tests that `make sanitize` changes."""

import ctypes

import pytest

IS_SANITIZED = hasattr(ctypes.CDLL(None), "__asan_init")

needs_sanitizers = pytest.mark.skipif(not IS_SANITIZED, reason="runs in `make sanitize`")
needs_plain_memory = pytest.mark.skipif(IS_SANITIZED, reason="AddressSanitizer manages the address space")
