"""Ascend as a target: kernels in AscendNPU-IR, for Huawei's compiler to judge. Nothing here runs on an NPU."""
