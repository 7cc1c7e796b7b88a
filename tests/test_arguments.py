"""The checks of a launch's arguments, which need no GPU. tests/gpu has PyTorch's and CuPy's."""

import ctypes
import enum
import math
import struct
import types
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from batchjit.loader._arguments import Signature
from batchjit.loader._arrays import Call

# Where the addresses in these tests lie. All others are the host's.
PLACES = {0x1000: 0, 0x2000: 1, 0x3000: "host", 0x4000: None}


class Pair(ctypes.Structure):
    _fields_ = [("Offset", ctypes.c_int), ("scale", ctypes.c_float)]


class Level(enum.IntEnum):
    HIGH = 3


class Interfaced:
    def __init__(self, address=0x1000, typestr="<f4", shape=(2, 3), read_only=False, **more):
        self.__cuda_array_interface__ = {"data": (address, read_only), "typestr": typestr} | more
        self.__cuda_array_interface__["shape"] = shape


class Packed:
    """NumPy's DLPack capsule, said to be on a GPU."""

    def __init__(self, array, device=(2, 0)):
        self.array, self.device, self.streams = array, device, []

    def __dlpack_device__(self):
        return self.device

    def __dlpack__(self, stream, **newer):
        self.streams.append(stream)
        return self.array.__dlpack__(**newer)


class Both(Interfaced, Packed):
    def __init__(self, **fields):
        Interfaced.__init__(self, **fields)
        Packed.__init__(self, np.zeros((2, 3), "f4"))


class ArrayImpl(Both):
    __module__ = "jaxlib._jax"

    def __init__(self, ready):
        super().__init__(version=2)
        self.is_ready = lambda: ready


class Tensor:
    __module__ = "torch"
    dtype = "torch.float32"

    def __init__(self, is_cuda=True, **answers):
        self.is_cuda = is_cuda
        usual = {"data_ptr": 0x1000, "numel": 4, "storage_offset": 0, "element_size": 4}
        usual |= {"get_device": 0, "is_contiguous": True, "is_neg": False}
        for name, answer in (usual | answers).items():
            setattr(self, name, lambda answer=answer: answer)


def frozen():
    return np.frombuffer(bytes(8), "f4")


def launched(parameters, arguments, stream=None, pinned=()):
    signature = Signature("`k`", [(kind, size, 0) for kind, size in parameters])
    places = PLACES | dict.fromkeys(pinned)
    call = Call(0, stream, lambda address: places.get(address, "host"))
    values = signature.convert(arguments, call)
    return struct.pack("=" + "".join(signature.codes), *values), call.stream


def packed(kind, size, value):
    return launched([(kind, size)], [value], stream=1)[0]


@pytest.mark.parametrize(
    ("kind", "value", "expected"),
    [
        ("float", 0.1, np.float32(0.1)),
        ("float", 3, np.float32(3)),
        ("float const", np.float64(0.1), np.float32(0.1)),
        ("float", -math.inf, np.float32("-inf")),
        ("float", 3.4028235e38, np.finfo("f4").max),
        ("double", np.float32(0.5), np.float64(0.5)),
        ("double", ctypes.c_float(0.5), np.float64(0.5)),
        ("__half", 65519.0, np.float16(65504)),
        ("__nv_bfloat16", 1 + 2**-8 + 2**-40, np.uint16(0x3F81)),
        ("__nv_bfloat16", -(1 + 2**-8), np.uint16(0xBF80)),
        ("__nv_bfloat16", 2.0**-133 * 1.5, np.uint16(2)),
        ("int", np.int64(-5), np.int32(-5)),
        ("int", Level.HIGH, np.int32(3)),
        ("unsigned long", ctypes.c_int(7), np.uint64(7)),
        ("bool", True, np.bool_(True)),
        ("bool", np.bool_(False), np.bool_(False)),
        ("Pair", Pair(1, 2), np.array((1, 2), "i4,f4")),
        ("Pair", np.array([(1, 2)], "i4,f4")[0], np.array((1, 2), "i4,f4")),
        ("float4", np.arange(4, dtype="f4"), np.arange(4, dtype="f4")),
        (None, np.float64(2), np.float64(2)),
        (None, np.array([(1, 2)], "i4,f4"), np.array((1, 2), "i4,f4")),
        (None, ctypes.c_short(2), np.int16(2)),
        (None, Interfaced(), np.uint64(0x1000)),
        ("float*", None, np.uint64(0)),
        ("float*", 1 << 63, np.uint64(1 << 63)),
        ("float*", ctypes.c_void_p(16), np.uint64(16)),
        ("int (*)(int)", np.uint64(16), np.uint64(16)),
        ("float const* restrict", Interfaced(strides=(12, 4)), np.uint64(0x1000)),
        ("float*", Interfaced(0x4000, shape=(1, 3), strides=(400, 4)), np.uint64(0x4000)),
        ("float*", Interfaced(0, shape=(0, 3), strides=(8, 8)), np.uint64(0)),
        ("float*", Tensor(), np.uint64(0x1000)),
        ("float*", Tensor(data_ptr=0, numel=0), np.uint64(0)),
        ("float*", Tensor(data_ptr=0x4000, is_cuda=False), np.uint64(0x4000)),
        ("float4*", Interfaced(), np.uint64(0x1000)),
        ("float2*", Interfaced(typestr="<c8"), np.uint64(0x1000)),
        ("ulonglong2*", Interfaced(typestr="<u8"), np.uint64(0x1000)),
        ("bool*", Interfaced(typestr="|b1"), np.uint64(0x1000)),
        ("void*", Interfaced(typestr="<i2"), np.uint64(0x1000)),
        ("Pair*", Interfaced(typestr="|V8"), np.uint64(0x1000)),
    ],
)
def test_a_value_becomes_the_bytes_of_its_parameters_type(kind, value, expected):
    assert packed(kind, expected.nbytes, value) == expected.tobytes()


@pytest.mark.parametrize(
    ("kind", "size", "value", "error", "message"),
    [
        ("int", 4, 1.0, TypeError, "takes an integer, and got a float"),
        ("int", 4, np.float32(1), TypeError, "got a numpy.float32"),
        ("int", 4, np.array(1), TypeError, "got a numpy.ndarray"),
        ("int", 4, Interfaced(), TypeError, "takes an integer"),
        pytest.param("long", 8, 10**5000, ValueError, "so large a number does not", id="huge"),
        ("bool", 1, 2, ValueError, "holds 0 to 1"),
        ("float", 4, "1", TypeError, "takes a number, and got a str"),
        ("float", 4, 1j, TypeError, "got a complex"),
        ("float", 4, 1e39, ValueError, "cannot hold 1e+39"),
        pytest.param("double", 8, 10**400, ValueError, "cannot hold so large", id="huge real"),
        ("__half", 2, 65520, ValueError, "cannot hold 65520"),
        ("__nv_bfloat16", 2, 3.4e38, ValueError, "cannot hold"),
        ("Pair", 12, Pair(), TypeError, "exactly 12 bytes, and got a Pair of 8"),
        ("Pair", 8, np.array([None]), TypeError, "got Python objects"),
        ("Pair", 8, Interfaced(), TypeError, "exactly 8 bytes"),
        ("Mode", 4, 1, TypeError, "exactly 4 bytes, and got"),
        (None, 4, 1, TypeError, "not known, so it takes a ctypes or NumPy value of exactly 4"),
        (None, 8, 0.5, TypeError, "exactly 8 bytes, and got a float"),
        (None, 4, np.float64(1), TypeError, "got a numpy.float64 of 8"),
        (None, 4, Interfaced(), TypeError, "exactly 4 bytes"),
        (None, 8, np.zeros(2, "f4"), ValueError, "on the host"),
        ("float*", 8, 0.5, TypeError, "takes an array on the GPU"),
        ("float*", 8, True, TypeError, "got a bool"),
        ("float*", 8, [1.0], TypeError, "got a list"),
        ("float*", 8, (ctypes.c_float * 2)(), TypeError, "takes an array on the GPU"),
        ("float*", 8, -1, ValueError, "-1 does not fit"),
        ("float*", 8, np.zeros(2, "f4"), ValueError, "on the host"),
        ("float*", 8, Interfaced(0x3000), ValueError, "on the host"),
        ("float*", 8, Interfaced(0x2000), ValueError, "on GPU 1, and the current device is GPU 0"),
        ("float*", 8, Interfaced(typestr="<f8"), TypeError, "of float32, and got one of float64"),
        ("float*", 8, Interfaced(typestr=">f4"), TypeError, "got one of >f4"),
        ("int4 const*", 8, Interfaced(), TypeError, "of int32, and got one of float32"),
        ("float*", 8, Interfaced(strides=(4, 8)), ValueError, "not contiguous"),
        ("float*", 8, Interfaced(mask=Interfaced()), ValueError, "masked"),
        ("float*", 8, Packed(np.zeros(2, "f4"), (2, 1)), ValueError, "on GPU 1"),
        ("float*", 8, Packed(np.zeros(2, "f4"), (1, 0)), ValueError, "on the host"),
        ("float*", 8, Packed(np.zeros(2, "f4"), (10, 0)), ValueError, "on the host"),
        ("void*", 8, Packed(np.zeros(2, "i4,f4")), ValueError, "DLPack refuses"),
        ("float*", 8, Interfaced(0), ValueError, "no memory of its own"),
        ("float*", 8, Tensor(data_ptr=0), ValueError, "no memory of its own"),
        ("float*", 8, Tensor(data_ptr=24, storage_offset=6), ValueError, "no memory of its own"),
        ("float*", 8, Tensor(is_neg=True), ValueError, "resolve_neg"),
        ("float*", 8, Tensor(is_cuda=False, data_ptr=0x3000), ValueError, "on the host"),
        ("float*", 8, Tensor(get_device=1), ValueError, "on GPU 1"),
        ("float*", 8, Tensor(is_contiguous=False), ValueError, "not contiguous"),
        ("int*", 8, Tensor(), TypeError, "got one of float32"),
        ("float*", 8, Packed(np.zeros(2, "u4")), TypeError, "got one of uint32"),
        ("float*", 8, Packed(np.zeros((2, 2), "f4").T), ValueError, "not contiguous"),
    ],
)
def test_a_wrong_argument_is_refused_by_its_place_and_type(kind, size, value, error, message):
    with pytest.raises(error) as raised:
        launched([("int", 4), (kind, size), ("int", 4)], [1, value, 1])
    assert str(raised.value).startswith(f"parameter 2 ({kind or f'{size} bytes'}) of `k` ")
    assert message in str(raised.value)


def test_a_wrong_count_gives_the_signature():
    with pytest.raises(TypeError, match=r"2 arguments \(float\*, int\), and got 1; parameter 2"):
        launched([("float*", 8), ("int", 4)], [None])
    with pytest.raises(TypeError, match=r"takes 1 argument \(int\), and got 2$"):
        launched([("int", 4)], [1, 2])


@pytest.mark.parametrize(
    ("kind", "dtype"),
    [
        *[("signed char", "i1"), ("short", "i2"), ("int", "i4"), ("long long", "i8")],
        *[("unsigned char", "u1"), ("unsigned short", "u2"), ("unsigned int", "u4")],
        ("unsigned long", "u8"),
    ],
)
def test_an_integer_fits_exactly_as_far_as_its_type_goes(kind, dtype):
    limits, size = np.iinfo(dtype), np.dtype(dtype).itemsize
    for inside, outside in ((limits.min, limits.min - 1), (limits.max, limits.max + 1)):
        assert packed(kind, size, inside) == np.array(inside, dtype).tobytes()
        with pytest.raises(ValueError, match="does not fit"):
            packed(kind, size, outside)


@given(st.floats(-(2.0**127), 2.0**127, width=32))
def test_a_bfloat16_is_the_nearest_with_ties_to_even(value):
    (bits,) = struct.unpack("=I", struct.pack("=f", value))
    expected = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
    assert packed("__nv_bfloat16", 2, value) == struct.pack("=H", expected)


@pytest.mark.parametrize("kind", ["float*", None])
def test_a_dlpack_array_gives_its_address_and_is_told_the_stream_of_a_later_array(kind):
    array = Packed(np.zeros((4, 3), "f4")[1:])
    data, stream = launched([(kind, 8), ("float*", 8)], [array, Interfaced(stream=77)])
    assert struct.unpack("=QQ", data) == (array.array.ctypes.data, 0x1000)
    assert (stream, array.streams) == (77, [77])


def test_the_stream_is_the_given_one_or_the_arrays_or_the_default():
    two = [("float*", 8)] * 2
    assert launched(two, [None, Interfaced()])[1] == 1
    assert launched(two, [Interfaced(stream=5), Interfaced(stream=5)])[1] == 5
    assert launched(two, [Interfaced(stream=5), Interfaced(stream=6)], stream=9)[1] == 9
    with pytest.raises(ValueError, match=r"parameter 2 .* another stream .* give `stream`"):
        launched(two, [Interfaced(stream=5), Interfaced(stream=6)])


@pytest.mark.parametrize("kind", ["float const*", None])
@pytest.mark.parametrize("given", [None, 9])
def test_an_array_that_may_not_be_written_yet_is_told_the_stream(kind, given):
    waits = {Both(version=2): True, ArrayImpl(ready=False): True}
    waits |= {Both(version=3, stream=None): False, ArrayImpl(ready=True): False}
    for array, must_wait in waits.items():
        data, _ = launched([(kind, 8), ("float*", 8)], [array, Interfaced(stream=5)], given)
        assert struct.unpack("=QQ", data) == (0x1000, 0x1000)
        assert array.streams == [given or 5] * must_wait


def test_pinned_memory_is_taken_by_any_protocol_and_checked_like_the_gpus():
    numbers, pairs = np.zeros(4, "f4"), np.zeros(2, "i4,f4")
    pinned = [numbers.ctypes.data, pairs.ctypes.data]
    wrapped = [Packed(numbers, (kind, 0)) for kind in (1, 3)]
    kinds = [("float*", 8), ("Pair*", 8), ("float*", 8), ("float*", 8)]
    data, _ = launched(kinds, [numbers, pairs, *wrapped], pinned=pinned)
    assert struct.unpack("=4Q", data) == (*pinned, pinned[0], pinned[0])
    # DLPack allows no stream for the host's memory.
    assert [each.streams for each in wrapped] == [[None], [None]]
    with pytest.raises(TypeError, match="got one of float32"):
        launched([("int*", 8)], [numbers], pinned=pinned)
    with pytest.raises(ValueError, match="not contiguous"):
        launched([("float*", 8)], [numbers[::2]], pinned=pinned)


@pytest.mark.parametrize(
    "array", [Interfaced(read_only=True), Packed(frozen()), ArrayImpl(ready=True)]
)
def test_a_read_only_array_draws_one_warning_for_each_pointer_that_may_write(array):
    writing = ["float*", "void* restrict", "float volatile*", "float&", "float const**"]
    writing += ["float (*) [4]", "Box<float const>*"]
    reading = ["float const*", "float const* restrict", "float const volatile*", "float const&"]
    reading += ["float* const*", "float const (*) [4]", None]
    signature = Signature("`k`", [(kind, 8, 0) for kind in ["float*", *writing, *reading]])
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        for _ in range(2):
            arguments = [Interfaced(), *[array] * len(writing + reading)]
            signature.convert(arguments, Call(0, None, PLACES.get))
    assert [str(each.message).partition(" of `k` got a read-only")[0] for each in heard] == [
        f"parameter {number} ({kind})" for number, kind in enumerate(writing, 2)
    ]
    assert {each.filename for each in heard} == {__file__}


def test_a_read_only_array_gives_its_address_through_dlpack():
    array = frozen()[1:]
    assert packed("float const*", 8, Packed(array)) == struct.pack("=Q", array.ctypes.data)


class Dtype(str):
    is_complex = property(lambda self: "complex" in self)


TORCH = types.SimpleNamespace(Tensor=Tensor, dtype=Dtype, nn=types.SimpleNamespace(Parameter=None))
vars(TORCH).update({name: Dtype(f"torch.{name}") for name in ("float32", "int32", "complex64")})
HIGH = 1 << 44
KINDS = [("float*", 8), ("void const*", 8), ("float2*", 8), ("int", 4), ("unsigned char", 1)]
KINDS += [
    ("float", 4),
    ("double", 8),
    ("__half", 2),
    ("__nv_bfloat16", 2),
    ("bool", 1),
    ("Pair", 8),
]
TENSORS = [
    Tensor(**{"data_ptr": HIGH, "is_conj": False} | answers)
    for answers in (
        {},
        {},
        {},
        {"is_cuda": False},
        {"get_device": 1},
        {"is_contiguous": False},
        {"is_neg": True},
        {"data_ptr": 0},
        {"is_conj": True},
    )
]
TENSORS[1].dtype, TENSORS[-1].dtype = "torch.int32", "torch.complex64"
NUMBERS = [0, 1, -1, 255, 256, 2**31 - 1, 2**31, True, 0.5, 65519.0, 65520.0, 1e39, math.inf]


@pytest.mark.parametrize(("kind", "size"), KINDS)
def test_the_usual_check_takes_only_what_the_converters_take(kind, size):
    signature = Signature("k", [("float*", 8, 0), (kind, size, 8)])
    check, taken = signature.usual_checker(TORCH, 0), 0
    for value in (*TENSORS, *NUMBERS, None, "1", Pair(1, 2)):
        try:
            values = check((TENSORS[0], value))
        except Exception:
            continue
        if values:
            taken += 1
            assert list(values) == signature.convert(
                (TENSORS[0], value), Call(0, 1, lambda address: "host")
            )
    assert taken


def test_a_tensor_map_is_passed_by_value():
    from cuda.bindings.driver import CUtensorMap

    tensor_map, data = CUtensorMap(), bytes(range(128))
    ctypes.memmove(tensor_map.getPtr(), data, 128)
    for kind in ("CUtensorMap_st", None):
        assert Signature("k", [(kind, 128, 0)]).convert([tensor_map], Call(0, 1, None)) == [data]
    with pytest.raises(TypeError, match="exactly 64 bytes, and got a CUtensorMap"):
        Signature("k", [("Half", 64, 0)]).convert([tensor_map], Call(0, 1, None))
    with pytest.raises(TypeError, match="takes a tensor map, or a ctypes"):
        Signature("k", [("CUtensorMap_st", 128, 0)]).convert([1], Call(0, 1, None))
