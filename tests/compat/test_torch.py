import io

import numpy as np
import pytest

import visionops as vo
from tests.helpers import variants
from tests.helpers.support import needs_gpu, run_python

torch = pytest.importorskip("torch")
vt = pytest.importorskip("visionops.compat.torch")

SKIMAGE = vo.HogSpec.from_skimage(cells_per_block=(2, 1))
CALLS = {
    "softmax": lambda ops, x: ops.softmax(x, 1),
    "softmax of integers": lambda ops, x: ops.softmax((x * 9).short(), (2, 3)),
    "log_softmax": lambda ops, x: ops.log_softmax(x.half(), None),
    "minmax": lambda ops, x: ops.minmax(x),
    "pad": lambda ops, x: ops.pad(x, {2: (1, -2), -1: 3}, "reflect"),
    "pad all": lambda ops, x: ops.pad(x, (1, 2), value=0.5),
    "const": lambda ops, x: ops.const(x, (2, *x.shape), dtype=torch.bfloat16),
    "resize": lambda ops, x: ops.resize(x, (x.shape[2] // 2, 50), channel_axis=1),
    "hog": lambda ops, x: ops.hog(x, channel_axis=1),
    "hog_blocks": lambda ops, x: ops.hog_blocks(x, SKIMAGE, channel_axis=None),
    "fhog": lambda ops, x: ops.fhog(x, 5, channel_axis=-3),
    "maskfeat_hog": lambda ops, x: ops.maskfeat_hog(x.bfloat16(), 7, window=14),
}
every_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


class Everything(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.target = vt.MaskFeatTarget(4)

    def forward(self, x):
        return [self.target(x), *(call(vt, x) + 1 for call in CALLS.values())]


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def x(request):
    return torch.rand(2, 3, 32, 48, generator=torch.Generator().manual_seed(0)).to(request.param)


def assert_all_equal(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


@every_call
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_an_operator_passes_opcheck_and_gives_its_namesakes_result(x, call, layout):
    seen = []

    class Spy(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), options=None):
            seen.extend([(function, args)] if getattr(function, "namespace", "") == "visionops" else [])
            return function(*args, **(options or {}))

    x = x.contiguous(memory_format=layout)
    with Spy():
        found = call(vt, x)
    assert_all_equal(found, call(vo, x))
    (used,) = seen
    assert set(torch.library.opcheck(*used).values()) == {"SUCCESS"}


def test_the_calls_cover_every_operator(x):
    graph = torch.export.export(Everything(), (x,)).graph
    used = {node.target.name() for node in graph.nodes if "visionops" in str(node.target)}
    assert used == {name for name in torch._C._dispatch_get_all_op_names() if name.startswith("visionops::")}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_one_compiled_graph_serves_every_size(x):
    compiled = torch.compile(
        Everything(), fullgraph=True, dynamic=True, backend="inductor" if x.is_cuda else "aot_eager"
    )
    assert_all_equal(compiled(x), Everything()(x))
    with torch.compiler.set_stance("fail_on_recompile"):
        other = torch.rand(5, 3, 41, 70, device=x.device)
        assert_all_equal(compiled(other), Everything()(other))


def test_an_exported_program_is_saved_and_run(x):
    sizes = {"x": dict.fromkeys((0, 2, 3), torch.export.Dim.AUTO)}
    torch.export.save(torch.export.export(Everything(), (x,), dynamic_shapes=sizes), file := io.BytesIO())
    other = torch.rand(4, 3, 50, 37, device=x.device)
    assert_all_equal(torch.export.load(io.BytesIO(file.getvalue())).module()(other), Everything()(other))


@needs_gpu
@pytest.mark.filterwarnings("ignore")
def test_cuda_graphs():
    x, graph = torch.rand(2, 3, 32, 48, device="cuda"), torch.cuda.CUDAGraph()
    Everything()(x)
    with torch.cuda.graph(graph):
        found = Everything()(x)
    compiled = torch.compile(Everything(), fullgraph=True, mode="reduce-overhead")
    for _ in range(4):
        x.uniform_()
        graph.replay()
        assert_all_equal(found, Everything()(x))
        assert_all_equal(compiled(x), found)


@every_call
def test_a_gradient_is_refused(x, call):
    if call is not CALLS["softmax of integers"]:
        with pytest.raises(ValueError, match="has no gradient"):
            call(vt, x.requires_grad_())
    with torch.no_grad():
        assert_all_equal(call(vt, x), call(vo, x))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_the_target_by_patch(x, dtype):
    images = (x * 255).floor().to(dtype).requires_grad_()
    found = vt.MaskFeatTarget(window=16, patch_size=16)(images)
    cells = variants.maskfeat(images.detach().float().cpu().numpy(), window=16)
    assert (found.shape, found.requires_grad) == ((2, 6, 108), False)
    np.testing.assert_allclose(found[:, 5].cpu(), cells[..., 2:, 4:].reshape(2, -1), atol=1e-6, rtol=0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: vt.fhog(x, 40, channel_axis=1), "too small"),
        (lambda x: vt.fhog(x, 0, channel_axis=1), "cell_size"),
        (lambda x: vt.hog(x), "channel_axis is needed"),
        (lambda x: vt.minmax(x[0]), "batch_dims is needed"),
        (lambda x: vt.pad(x, -20), "crops more"),
        (lambda x: vt.pad(x, (1, 1, 2, 2)), "before, after"),
        (lambda x: vt.pad(x, {4: 1}), "before, after"),
        (lambda x: vt.resize(x, (1, 2, 3), channel_axis=1), "rows, columns"),
        (lambda x: vt.MaskFeatTarget(patch_size=12), "whole number of 8-pixel cells"),
        (lambda x: vt.MaskFeatTarget(patch_size=32)(x), "whole patches"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call(torch.zeros(2, 3, 32, 48))


@pytest.mark.slow
def test_visionops_itself_imports_neither_torch_nor_sklearn():
    assert run_python("import sys, visionops; print({'torch', 'sklearn'} & set(sys.modules))") == "set()"
