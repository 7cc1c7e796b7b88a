import itertools
import json
import os
import shutil
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

import batchjit
from batchjit.loader import _gpus, _index, _library
from batchjit.output import folder as outputs
from batchjit.output import index
from batchjit.toolchain.compatibility import GPUS, driver_for_ptx, show
from batchjit_workers.arch import Arch
from support import Project, storing

MANIFEST = f"""
[modules.templates]
archs = ["sm_80", "compute_90"]
code = '''
template <typename T, int N> __global__ void scale(T* x) {{ *x *= N; }}
__device__ int table[4];
#if __CUDA_ARCH__ >= 900
using wide = double;
#else
using wide = float;
#endif
__global__ void varies(wide* x) {{ *x = table[0]; }}
'''
kernels = ["scale<int, 4>", "scale<unsigned int, 2>", "&table"]

[modules.grid]
code = '''{storing("SIZE")}'''
matrix.row = [{{ SIZE = [1, 2], FAST = true }}, {{ SIZE = 2, FAST = false }}, {{ SIZE = 1 }}]

[modules.hopper]
archs = ["sm_90a"]
code = '''{storing(1)}'''

[modules.future]
sources = ["future.ptx"]
"""
FUTURE_PTX = ".version 9.9\n.target sm_80\n.address_size 64\n.visible .entry k()\n{\nret;\n}\n"


@pytest.fixture(scope="module")
def built(tmp_path_factory, known_toolchain):
    base = tmp_path_factory.mktemp("loader")
    shutil.copytree(known_toolchain, base / "cache")
    project = Project(base / "project", base / "cache", base / "scratch")
    project.manifest(MANIFEST)
    project.write("future.ptx", FUTURE_PTX)
    project.build()
    return project


@pytest.fixture
def out(built, tmp_path):
    return shutil.copytree(built.out, tmp_path / "out")


def test_a_module_has_its_file_and_symbols(built):
    for place in (built.out, str(built.out / "index.json")):
        module = batchjit.load(place).module("templates")
        assert module.path == built.fatbin("templates")
        assert module.data == module.path.read_bytes()
    assert module.kernels == ("&table", "scale<int, 4>", "scale<unsigned int, 2>", "varies")
    for spelling in ("scale<int, 4>", "scale<int,4>", " scale < int ,\t4 > "):
        assert module.symbol(spelling) == "_Z5scaleIiLi4EEvPT_"
    assert module.symbol("table") == module.symbol("&table") == "table"


def test_values_read_as_in_the_manifest_and_keys_that_fit_one_variant_select_it(built):
    library = batchjit.load(built.out)
    assert library.modules() == ["templates", "grid", "hopper", "future"]
    assert library.variants("templates") == [{}]
    assert len(library.variants("grid")) == 4
    slow = library.module("grid", FAST=False)
    assert slow.variant == {"SIZE": "2", "FAST": "false"}
    assert library.module("grid", FAST="false", SIZE=2) is slow
    assert library.module("grid", SIZE=1).variant == {"SIZE": "1"}


@pytest.mark.parametrize(
    ("name", "variant", "kernel", "message"),
    [
        ("gird", {}, "k", "there is no module `gird`; nearest: `grid`"),
        ("grid", {"SIZE": 3, "FAST": False}, "k", r"; nearest: \(SIZE=2, FAST=false\)"),
        ("grid", {"SIZE": 2}, "k", r"grid\(SIZE=2\) fits 2 variants"),
        ("hopper", {"name": 1}, "k", "it has no matrix"),
        ("templates", {}, "scale<int,8>", "no kernel `scale<int,8>`; nearest: `scale<int, 4>`"),
    ],
)
def test_a_wrong_name_lists_the_nearest(built, name, variant, kernel, message):
    with pytest.raises(LookupError, match=message):
        batchjit.load(built.out).module(name, **variant).kernel(kernel)


def test_a_file_is_read_when_first_used_and_checked(out):
    library = batchjit.load(out)
    (out / "hopper.fatbin").unlink()
    with pytest.raises(batchjit.LoadError, match=r"hopper\.fatbin cannot be read"):
        library.module("hopper")
    data = (out / "templates.fatbin").read_bytes()
    (out / "templates.fatbin").write_bytes(data[:-1] + b"!")
    with pytest.raises(batchjit.LoadError, match=r"templates\.fatbin does not match its checksum"):
        library.module("templates")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text.replace('"format": 1', '"format": 3'), "format 3, from a newer"),
        (lambda text: text[:-20], "is not a batchjit index"),
        (lambda text: "[]", "is not a batchjit index"),
        (lambda text: text.replace('"hopper.fatbin"', '"../x"'), "is not a batchjit index"),
    ],
)
def test_a_bad_index_is_refused(out, change, message):
    (out / "index.json").write_text(change((out / "index.json").read_text()))
    with pytest.raises(batchjit.LoadError, match=message):
        batchjit.load(out)


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(batchjit.LoadError, match=r"nowhere/index\.json .*`batchjit build`"):
        batchjit.load(tmp_path / "nowhere")


def test_the_loader_reads_the_format_that_builds_write():
    assert _index._FORMAT == index.FORMAT


@pytest.mark.slow
def test_reload_replaces_only_what_changed(project):
    def build(value):
        values = {"same": 1, "used": value, "unused": value + 1}
        project.manifest(
            "".join(f"[modules.{n}]\ncode='''{storing(v)}'''\n" for n, v in values.items())
        )
        project.build()

    build(10)
    library = batchjit.load(project.out)
    same, used = library.module("same"), library.module("used")
    assert not library.reload()
    build(20)
    assert library.module("used") is used
    assert used.data != project.fatbin("used").read_bytes()
    assert library.module("unused").data == project.fatbin("unused").read_bytes()
    assert library.reload()
    assert library.module("same") is same
    assert library.module("used").data == project.fatbin("used").read_bytes()


def test_reload_drops_a_module_from_a_build_that_was_reverted(project):
    def build(value):
        project.manifest(f"[modules.k]\ncode='''{storing(value)}'''")
        project.build()
        return project.fatbin("k").read_bytes()

    first = build(1)
    library = batchjit.load(project.out)
    assert build(2) == library.module("k").data
    build(1)
    assert [library.reload(), library.reload()] == [True, False]
    assert library.module("k").data == first


def test_a_reader_waits_for_the_index_of_a_build_that_is_publishing(out, monkeypatch):
    library = batchjit.load(out)
    newer = json.loads((out / "index.json").read_text())
    templates, *_, hopper, _ = newer["modules"]
    hopper.update(templates, name="hopper", file="hopper.fatbin")
    data = (out / "templates.fatbin").read_bytes()
    waiting, replace, reading = threading.Event(), os.replace, []

    def replace_when_the_reader_waits(source, target):
        if target.endswith("index.json"):
            reading.append(threads.submit(library.module, "hopper"))
            reading[0].add_done_callback(lambda _: waiting.set())
            assert waiting.wait(60)
        replace(source, target)

    monkeypatch.setattr(os, "replace", replace_when_the_reader_waits)
    monkeypatch.setattr(_library.time, "sleep", lambda _: waiting.set())
    monkeypatch.setattr(_library, "_PUBLISH_SECONDS", 60)
    files = {"hopper.fatbin": lambda: data, "index.json": json.dumps(newer).encode}
    with ThreadPoolExecutor() as threads:
        outputs.replace_files(str(out), files, set())
    module = reading[0].result()
    assert (module.data, module.symbol("table")) == (data, "table")


@pytest.mark.parametrize(
    ("arch", "gpus"),
    [
        ("sm_80", [80, 86]),
        ("sm_86", [86]),
        ("compute_86", [86, 90, 100, 103, 120]),
        ("sm_100a", [100]),
        ("compute_90a", [90]),
        ("compute_100f", [100, 103]),
        ("lto_80", []),
    ],
)
def test_which_gpus_an_image_fits(arch, gpus):
    assert [gpu for gpu in (75, 80, 86, 90, 100, 103, 120) if _gpus.fits(arch, gpu)] == gpus


def test_the_loaders_copy_of_the_rule_agrees_with_the_builds():
    for *fields, gpu in itertools.product(["sm", "compute", "lto"], GPUS, ["", "a", "f"], GPUS):
        arch = Arch(*fields)
        assert _gpus.fits(str(arch), gpu) == arch.runs_on(gpu), (arch, gpu)


def test_the_loaders_copy_of_the_ptx_versions_agrees_with_the_builds():
    for ptx in itertools.product((7, 8, 9), range(10)):
        for major, minor in itertools.product((11, 12, 13), range(10)):
            cuda = SimpleNamespace(cuDriverGetVersion=lambda v=1000 * major + 10 * minor: (0, v))
            too_new = _gpus.too_new(cuda, {"ptx_version": show(ptx)})
            assert too_new == (driver_for_ptx(ptx) > (major, minor)), (ptx, major, minor)


# Stands in for a machine with two different GPUs, under the real cuda.core. As the driver does, it
# refuses nothing until a kernel is needed in a context. tests/gpu has the real thing.
DRIVER = r"""
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>
int loads, refusal;
static __thread int current = -1;
void use_device(int device) { current = device; }
static int succeed(void) { return 0; }
int cuGetProcAddress_v2(const char* name, void** function, int version, long flags, int* status) {
  *function = dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
  if (!*function) *function = succeed;
  if (status) *status = 0;
  return 0;
}
int cuDriverGetVersion(int* version) { *version = 13000; return 0; }
int cuDeviceGetCount(int* count) { *count = 2; return 0; }
int cuCtxGetDevice(int* device) { *device = current; return current < 0 ? 201 : 0; }
int cuDeviceGetName(char* name, int size, int device) { sprintf(name, "GPU %d", device); return 0; }
int cuDeviceGetAttribute(int* value, int kind, int device) {
  // The compute capability, and whatever else only the second GPU has.
  *value = kind == 75 ? (device ? 12 : 8) : kind == 76 ? (device ? 0 : 6) : device;
  return 0;
}
int cuLibraryLoadData(void** library, void* data) {
  usleep(20000);
  *library = data;
  ++loads;
  return 0;
}
int cuLibraryGetKernel(char** kernel, void* from, char* name) { *kernel = strdup(name); return 0; }
int cuKernelGetFunction(void** function, char* kernel) {
  if (!strcmp(kernel, current ? "_Z6variesPf" : "_Z6variesPd")) return 500;
  return refusal;
}
int managed;
int cuLibraryGetGlobal(long* at, long* size) { *at = 4096 << current; *size = 16; return managed ? 500 : 0; }
int cuLibraryGetManaged(long* at, long* size) { *at = 64; *size = 4; return 0; }
"""
PRELUDE = """
import ctypes, sys, batchjit
driver = ctypes.CDLL("libcuda.so.1")
loads, refusal = (ctypes.c_int.in_dll(driver, name) for name in ("loads", "refusal"))
library = batchjit.load(sys.argv[1])
"""


@pytest.fixture(scope="module")
def on_two_gpus(built):
    command = ["gcc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", "libcuda.so.1"]
    subprocess.run([*command, built.write("driver.c", DRIVER), "-ldl"], cwd=built.root, check=True)

    def run(code):
        command = [sys.executable, "-c", PRELUDE + textwrap.dedent(code), built.out]
        env = os.environ | {"LD_LIBRARY_PATH": str(built.root)}
        done = subprocess.run(command, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def test_threads_on_two_devices_share_one_load_and_get_their_images_symbol(on_two_gpus):
    printed = on_two_gpus("""
        from concurrent.futures import ThreadPoolExecutor
        library.module("templates").symbol("varies")
        assert not [name for name in sys.modules if name.startswith(("cuda.", "msgspec", "anyio"))]

        def use(number):
            driver.use_device(number % 2)
            module = library.module("templates")
            assert module.kernel("varies") is module.kernel("varies")
            return ctypes.string_at(int(module.kernel("varies")._handle)), module.variable("table")

        print(sorted(set(ThreadPoolExecutor(8).map(use, range(8)))), loads.value)
    """)
    assert printed == "[(b'_Z6variesPd', (8192, 16)), (b'_Z6variesPf', (4096, 16))] 1\n"


def test_a_variable_that_is_no_plain_global_is_looked_for_among_the_managed(on_two_gpus):
    printed = on_two_gpus("""
        driver.use_device(0)
        ctypes.c_int.in_dll(driver, "managed").value = 1
        print(library.module("templates").variable("table"))
    """)
    assert printed == "(64, 4)\n"


def test_a_refusal_names_the_gpu_the_driver_the_images_and_the_fix(on_two_gpus):
    printed = on_two_gpus("""
        cases = [(-1, 0, "hopper"), (0, 209, "hopper"), (1, 222, "future"), (-1, 0, "future")]
        for device, refusal.value, name in cases:
            driver.use_device(device)
            try:
                library.module(name).kernel("k")
            except batchjit.LoadError as error:
                print(error)
    """)
    assert printed.splitlines() == [
        "cannot load `k` from hopper: no image in it runs on this GPU;"
        " add sm_86 and sm_120 to `archs` and build again",
        "  GPU: GPU 0 (sm_86), GPU 1 (sm_120)",
        "  driver: CUDA 13.0",
        "  the module holds: sm_90a",
        "cannot load `k` from hopper: no image in it runs on this GPU;"
        " add sm_86 to `archs` and build again",
        "  GPU: GPU 0 (sm_86)",
        "  driver: CUDA 13.0, which said CUDA_ERROR_NO_BINARY_FOR_GPU",
        "  the module holds: sm_90a",
        "cannot load `k` from future: its PTX is too new for this driver;"
        " add sm_120 to `archs` and build again, or update the driver",
        "  GPU: GPU 1 (sm_120)",
        "  driver: CUDA 13.0, which said CUDA_ERROR_UNSUPPORTED_PTX_VERSION",
        "  the module holds: compute_80 (PTX 9.9)",
        "cannot load `k` from future: its PTX is too new for this driver;"
        " add sm_86 and sm_120 to `archs` and build again, or update the driver",
        "  GPU: GPU 0 (sm_86), GPU 1 (sm_120)",
        "  driver: CUDA 13.0",
        "  the module holds: compute_80 (PTX 9.9)",
    ]


@pytest.mark.parametrize(
    ("hide", "message"),
    [("sys.modules['cuda'] = None", "pip install 'cuda-core"), ("pass", "check that nvidia-smi")],
)
def test_a_machine_without_cuda_core_or_a_gpu_is_told_so(built, hide, message):
    code = f"import sys, batchjit; {hide}; batchjit.load(sys.argv[1]).module('hopper').kernel('k')"
    env = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run([sys.executable, "-c", code, built.out], env=env, capture_output=True)
    last = done.stderr.decode().splitlines()[-1]
    assert last.startswith("batchjit.loader.LoadError") and message in last
