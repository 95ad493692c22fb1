"""Ascend as a target: kernels in AscendNPU-IR, planned and written here and judged by Huawei's compiler. Nothing runs."""
