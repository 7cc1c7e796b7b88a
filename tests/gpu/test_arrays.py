"""Arrays and streams that are not what they seem, with the real libraries on a real GPU."""

import os
import warnings

import numpy as np
import pytest

import batchjit
from gpu.test_launch import Only
from support import needs_gpu

# JAX and PyTorch have warnings of their own.
pytestmark = [needs_gpu, pytest.mark.filterwarnings("default")]

SOURCE = """
extern "C" __global__ void copy(const float* in, float* out) { out[threadIdx.x] = in[threadIdx.x]; }
extern "C" __global__ void peek(float* in, float* out) { *out = *in; }
"""


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(scope="module")
def jax():
    # JAX would take most of the GPU's memory from the tests that follow.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    if jax.default_backend() == "cpu":
        pytest.skip("needs JAX with CUDA")
    return jax


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    manifest = {"name": "test", "modules": {"k": {"code": SOURCE, "archs": ["native"]}}}
    return batchjit.build(manifest, root=tmp_path_factory.mktemp("arrays"), no_cache=True).out


@pytest.fixture
def module(out):
    return batchjit.load(out).module("k")


@pytest.mark.parametrize("own_stream", [False, True])
def test_a_jax_array_is_read_only_once_jax_has_written_it(module, torch, jax, own_stream):
    @jax.jit
    def slow(identity, number):
        product = identity
        for _ in range(20):
            product = product @ identity
        return product + number

    identity, seen = jax.numpy.eye(8192), torch.zeros(1, device="cuda")
    stream, was_pending = torch.cuda.Stream() if own_stream else None, []
    torch.cuda.synchronize()
    # The first round compiles and loads, which takes longer than the products.
    for number in range(5):
        array = slow(identity, float(number))
        was_pending.append(not array.is_ready())
        module.launch("copy", 1, 1, array, seen, stream=stream)
        torch.cuda.synchronize()
        assert seen.item() == number + 1
    assert any(was_pending[1:]), "JAX was too quick for this to show anything"


def test_a_jax_array_that_is_ready_can_be_captured(module, torch, jax):
    array = jax.numpy.arange(4.0).block_until_ready()
    seen, graph = torch.zeros(4, device="cuda"), torch.cuda.CUDAGraph()
    # JAX's own threads may call the driver meanwhile.
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        module.launch("copy", 1, 4, array, seen)
    graph.replay()
    assert seen.tolist() == [0, 1, 2, 3]


def test_a_jax_array_for_a_pointer_that_is_not_const_warns_once(module, torch, jax):
    array, seen = jax.numpy.full(1, 7.0), torch.zeros(1, device="cuda")
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        for name in ("copy", "peek", "peek"):
            module.launch(name, 1, 1, array, seen)
    (warning,) = [each for each in heard if "read-only" in str(each.message)]
    assert str(warning.message).startswith("parameter 1 (float*) of `peek`")
    assert (warning.filename, seen.item()) == (__file__, 7)


def test_a_tensor_whose_memory_does_not_hold_its_values_is_refused(module, torch):
    class Wrapper(torch.Tensor):
        """A DTensor is made in this way."""

        @classmethod
        def __torch_dispatch__(cls, *arguments, **keywords):
            raise NotImplementedError

    seen, freed = torch.zeros(4, device="cuda"), torch.ones(8, device="cuda")[4:]
    freed.untyped_storage().resize_(0)
    wrong = [
        (torch.Tensor._make_wrapper_subclass(Wrapper, (4,), device="cuda:0"), "no memory"),
        (freed, "no memory"),
        (torch.ones(4, device="cuda").to_sparse(), "no memory"),
        (torch.ones(4, device="meta"), "no memory"),
        (torch.tensor([1 + 2j], device="cuda").conj().imag, "resolve_neg"),
    ]
    for tensor, message in wrong:
        with pytest.raises(ValueError, match=f"parameter 1 .*{message}"):
            module.launch("copy", 1, 1, tensor, seen)
    module.launch("copy", 1, 1, wrong[-1][0].resolve_neg(), seen)
    assert seen.tolist() == [-2, 0, 0, 0]


def test_pinned_memory_is_read_and_written_in_place(module, torch):
    from cuda.core import Device, LegacyPinnedMemoryResource

    source = torch.arange(4.0, device="cuda")
    pinned = torch.zeros(4).pin_memory()
    numbers, posing = pinned.numpy(), Only(None)
    posing.__cuda_array_interface__ = numbers.__array_interface__
    for array in (pinned, numbers, posing, Only(pinned, "__dlpack__", "__dlpack_device__")):
        numbers[:] = 0
        module.launch("copy", 1, 4, source, array)
        torch.cuda.synchronize()
        assert numbers.tolist() == [0, 1, 2, 3]

    Device().set_current()
    buffer = LegacyPinnedMemoryResource().allocate(16)
    other = np.from_dlpack(buffer).view("f4")
    module.launch("copy", 1, 3, pinned[1:], other)
    torch.cuda.synchronize()
    assert other[:3].tolist() == [1, 2, 3]


def test_a_torch_stream_is_taken_and_a_pinned_tensor_follows_the_current_one(module, torch):
    source, seen = torch.ones(1).pin_memory(), torch.zeros(2).pin_memory()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        own = torch.cuda.current_stream()
        stream = torch.Stream(own.stream_id, own.device_index, own.device_type)
        module.launch("copy", 1, 1, source.data_ptr(), seen.data_ptr(), stream=stream)
        module.launch("copy", 1, 1, source, seen[1:])
    torch.cuda.synchronize()
    assert seen.tolist() == [0, 0]
    graph.replay()
    torch.cuda.synchronize()
    assert seen.tolist() == [1, 1]

    stream = torch.Stream(device="cuda")
    source[0] = 2
    module.launch("copy", 1, 1, source, seen, stream=stream)
    stream.synchronize()
    assert seen.tolist() == [2, 1]
    with pytest.raises(TypeError, match="stream takes a CUDA stream"):
        module.launch("copy", 1, 1, source, seen, stream=torch.Stream(device="cpu"))
