"""Under torch's tracers and CUDA graphs, a call is right or refused."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import visionops as vo
from tests.helpers.support import needs_gpu
from visionops.compat.opencv import HOGDescriptor

torch = pytest.importorskip("torch")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def x(request):
    return torch.rand(32, 40, generator=torch.Generator().manual_seed(0)).to(request.param)


class Softmax(torch.nn.Module):
    def forward(self, x):
        return vo.softmax(x * 2)


def make_fx(**options):
    from torch.fx.experimental import proxy_tensor

    return lambda module, x: proxy_tensor.make_fx(module, **options)(x)


TRACERS = {
    "jit": torch.jit.trace,
    "make_fx": make_fx(),
    "make_fx before dispatch": make_fx(pre_dispatch=True),
    "export": lambda module, x: torch.export.export(module, (x,), strict=False),
    "fx": lambda module, x: torch.fx.symbolic_trace(module),
    "vmap": lambda module, x: torch.vmap(module)(x),
    "functionalize": lambda module, x: torch.func.functionalize(module)(x),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("tracer", TRACERS)
def test_a_trace_is_refused(x, tracer):
    with pytest.raises(RuntimeError, match="cannot trace"):
        TRACERS[tracer](Softmax(), x)


def test_a_compiled_function_gives_the_right_values(x):
    def function(x):
        return vo.hog(vo.pad(x / 2, 4)).sum() + vo.softmax(x)

    compiled = torch.compile(function, backend="eager")
    for given in (x, 1 - x):
        assert torch.equal(compiled(given), function(given))


def test_the_compiler_stays_out_even_where_it_skips_the_public_function(x):
    skipped = torch.compiler.disable(vo.softmax, recursive=False)
    graphs = []
    compiled = torch.compile(lambda x: skipped(x + 1), backend=lambda graph, inputs: graphs.append(graph) or graph)
    assert torch.equal(compiled(x), vo.softmax(x + 1))
    assert len(graphs) == 1


def test_a_gradient_that_is_not_being_recorded(x):
    weight = x.clone().requires_grad_()
    for off in (torch.no_grad, torch.inference_mode):
        with off():
            found = vo.softmax(weight)
        assert (torch.equal(found, vo.softmax(x)), found.requires_grad) == (True, False)
    with torch.no_grad():
        assert torch.equal(vo.softmax(weight, out=weight), found)


@pytest.mark.filterwarnings("ignore")
def test_a_forward_gradient_is_refused(x):
    forward = torch.autograd.forward_ad
    with forward.dual_level(), pytest.raises(ValueError, match="requires grad"):
        vo.softmax(forward.make_dual(x, x))


CALLS = {
    "softmax": (vo.softmax, True),
    "minmax": (lambda x: vo.minmax(x, batch_dims=0), True),
    "pad": (lambda x: vo.pad(x, 3, "reflect"), True),
    "const": (lambda x: vo.const(x, dtype="float16"), True),
    "resize": (lambda x: vo.resize(x, (9, 9)), True),
    "const from the host": (lambda x: vo.const(np.ones(400, np.float32), like=x), False),
    "hog": (vo.hog, True),
    "scikit-image's hog": (
        lambda x: vo.hog(x.view(2, 3, 50, 400)[:, :2], vo.HogSpec.from_skimage(), channel_axis=None),
        True,
    ),
    "fhog": (vo.fhog, True),
    "maskfeat_hog": (lambda x: vo.maskfeat_hog(x, window=16), True),
    "OpenCV's compute": (lambda x: HOGDescriptor().compute((x * 255).byte()), True),
    "an out with gaps": (lambda x: vo.softmax(x, out=x.new_empty(300, 800)[:, ::2]), True),
    "const to complex": (lambda x: vo.const(x, dtype="complex64"), True),
    "to_device": (lambda x: vo.to_device(np.ones(4), like=x), False),
    "to_host": (vo.to_host, False),
    "detect_people": (vo.detect_people, False),
}


@needs_gpu
@pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")
@pytest.mark.parametrize("warm_ups", [0, 3])
@pytest.mark.parametrize("name", CALLS)
def test_a_cuda_graph_is_right_or_refused(name, warm_ups):
    (call, capturable), x, graph = CALLS[name], torch.rand(300, 400, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        for _ in range(warm_ups):
            call(x)
    with torch.cuda.graph(graph, stream=stream):
        if capturable:
            found = call(x)
        else:
            with pytest.raises(RuntimeError, match="cannot be captured"):
                call(x)
    for _ in range(3):
        x.uniform_()
        graph.replay()
        expected = call(x)
        assert not capturable or torch.equal(found, expected)


@needs_gpu
@pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")
def test_work_that_would_miss_the_capture_is_refused():
    cupy = pytest.importorskip("cupy")
    tensor, others = torch.ones(4, device="cuda"), (cupy.ones(4), vo.to_device(np.ones(4)))
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        for other in others:
            with pytest.raises(RuntimeError, match="another stream"):
                vo.softmax(other, out=other)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        with pytest.raises(RuntimeError, match="another stream"):
            vo.softmax(tensor, out=tensor)
        stream.end_capture()
    assert_array_equal(vo.to_host(vo.softmax(tensor)), [0.25] * 4)
