"""What needs no GPU, not even an emulated one."""

import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import geruntime as ge
from geruntime.codegen.source import compatible_sets, translation_unit
from geruntime.codegen.vocabulary import is_covered
from geruntime.compiler.lowering import lower
from geruntime.compiler.options import Options
from geruntime.compiler.program import KernelInstruction
from geruntime.compiler.schedule import Case
from geruntime.core import progress
from geruntime.core.dtypes import DTYPES, FLOAT32, FLOAT64
from geruntime.devices import kernel_cache
from geruntime.devices.cuda.cases import cases_for
from geruntime.devices.cuda.dialect import emit_kernel, with_wide_indices
from tests.cuda.cuda_kernels import everything, normal
from tests.cuda.user_expressions import all_of_tgmath
from tests.writing_graphs import writing_graph


def layouts_of(graph):
    options = Options(disabled=frozenset({"pack_weights", "block_channels"}))
    *_, (_, optimised) = options.stages(graph)
    instructions = lower(optimised, is_covered, options).instructions
    return [
        cases_for(ir)
        for ir in dict.fromkeys(
            instruction.ir for instruction in instructions if isinstance(instruction, KernelInstruction)
        )
    ]


def assert_compiles(sources, architecture="sm_90"):
    from geruntime.devices.cuda.compiler import compile_cubin

    for batch in compatible_sets({source.symbol: source for source in sources}.values()):
        cubin = compile_cubin(translation_unit(batch), architecture)
        assert all(f".text.{source.symbol}".encode() in cubin for source in batch)


def test_nvrtc_compiles_every_kind_of_kernel():
    kernels = layouts_of(everything())
    assert {layout.schedule.case for cases in kernels for layout in cases} == set(Case) - {
        Case.SHORT_ROWS,
        Case.CONV,
    }
    assert_compiles(map(emit_kernel, kernels))


def test_nvrtc_compiles_careful_products_and_run_time_offsets():
    careful = ge.trace(lambda x: (x.prod(1), x[:3] @ x[:3].T), normal(4, 4096))
    assert_compiles(map(emit_kernel, [*layouts_of(careful), *layouts_of(writing_graph(1).graph)]))


def test_a_gpu_that_nvrtc_does_not_know_is_named():
    with pytest.raises(ge.GeError, match="which is sm_50"):
        assert_compiles(map(emit_kernel, layouts_of(ge.trace(lambda x: -x, normal(4)))), "sm_50")


def test_nvrtc_reports_its_progress_while_it_compiles(monkeypatch, tmp_path):
    from geruntime.devices.cuda.compiler import CudaCompiler

    reports = []
    monkeypatch.setenv("GERUNTIME_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(kernel_cache, "_REPORT_SECONDS", 0)
    monkeypatch.setattr(progress, "listeners", [lambda _, done, total: reports.append((done, total))])
    monkeypatch.setattr(CudaCompiler, "load", lambda *_: 0)
    compiler = CudaCompiler(SimpleNamespace(ordinal=-1, attribute=lambda name: 9 * ("MAJOR" in name)))
    kernel_cache.load_kernels(compiler, list(map(emit_kernel, layouts_of(ge.trace(np.tanh, normal(4))))))
    assert (reports.count((0, 1)) > 1, reports[-1]) == (True, (1, 1))


def test_nvrtc_compiles_wide_indices_for_a_gpu_with_no_asynchronous_copies():
    graph = ge.trace(lambda x: (x.T + 1, x.max(axis=1)), normal(40, 50))
    assert_compiles([with_wide_indices(emit_kernel(cases)) for cases in layouts_of(graph)], "sm_75")


def test_nvrtc_compiles_a_cast_into_and_out_of_every_dtype():
    from geruntime.devices.cuda.copies import copy_ir, copy_kernel

    casts = [
        cast for dtype in DTYPES for cast in ((dtype, FLOAT64, dtype.kind in "fc"), (FLOAT32, dtype, False))
    ]
    assert_compiles(copy_kernel(copy_ir(*cast, [(9, 1, 1)])[0])[1] for cast in casts)


def test_nvrtc_takes_all_of_tgmath_in_an_op_of_the_users():
    assert_compiles(map(emit_kernel, layouts_of(ge.trace(all_of_tgmath, normal(4)))))


@pytest.mark.parametrize(
    ("dtype", "instructions"),
    [
        ("float16", ["cvt.rn.f16.f32", "cvt.f32.f16"]),
        ("bfloat16", ["cvt.rn.bf16.f32"]),
        ("float8_e4m3fn", ["cvt.rn.satfinite.e4m3x2.f32", "cvt.rn.f16x2.e4m3x2"]),
        ("float8_e5m2", ["cvt.rn.satfinite.e5m2x2.f32", "cvt.f32.f16"]),
    ],
)
def test_the_gpu_converts_narrow_floats_itself(monkeypatch, dtype, instructions):
    from geruntime.devices.cuda.compiler import compile_cubin, nvrtc

    monkeypatch.setattr(nvrtc, "nvrtcGetCUBINSize", nvrtc.nvrtcGetPTXSize)
    monkeypatch.setattr(nvrtc, "nvrtcGetCUBIN", nvrtc.nvrtcGetPTX)
    x = ge.tensor(normal(64)).astype(dtype)
    (cases,) = layouts_of(ge.trace(lambda x, g, b: x * g + b, x, x, x))
    ptx = compile_cubin(emit_kernel(cases).text, "sm_90").decode()
    assert all(instruction in ptx for instruction in instructions)
    assert "max.s32" not in ptx  # with which software finds the exponent


def test_a_bad_expression_gets_the_compilers_message():
    broken = ge.register_op("cuda_broken", c="x + missing", numpy=abs)
    with pytest.raises(ge.GeError, match=r'(?s)NVRTC failed.*"missing" is undefined'):
        assert_compiles(map(emit_kernel, layouts_of(ge.trace(broken, normal(4)))))


def test_similar_sizes_share_a_block_that_wastes_at_most_an_eighth():
    from geruntime.devices.cuda.allocator import capacity_for

    sizes = range(0, 1 << 22, 997)
    assert all(size <= capacity_for(size) <= max(size + 512, size * 9 / 8) for size in sizes)
    assert len(set(map(capacity_for, sizes))) <= 8 * 11


@pytest.mark.parametrize(
    ("setup", "reason"),
    [
        ("import sys; sys.modules['cuda'] = None", "it needs the packages of geruntime[cuda]"),
        ("import os; os.environ['CUDA_VISIBLE_DEVICES'] = ''", "NVIDIA driver"),
    ],
)
def test_with_no_gpu_there_is_only_the_cpu(setup, reason):
    script = f"{setup}; import geruntime as ge; print(ge.devices()); ge.empty(1, device='cuda')"
    root = Path(__file__).parents[2]
    run = subprocess.run(
        [sys.executable, "-c", script], cwd=root, capture_output=True, text=True, check=False
    )
    assert run.stdout == "['cpu']\n"
    assert "GeValueError: there is no device 'cuda': " in run.stderr
    assert reason in run.stderr
