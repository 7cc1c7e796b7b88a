# From batchjit. A build replaces its copies of this file, so do not edit those.
"""Find modules and kernels in an output folder, and load them onto a GPU.

This file is copied into users' packages. It runs on Python 3.9 and newer, and imports only the
standard library until something is asked of the GPU.
"""

from __future__ import annotations

import functools
import hashlib
import json
import os
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

_FORMAT = 2
_STAGED = ".batchjit-staged-*"
_PUBLISH_SECONDS = 5
# NVIDIA promises no binary compatibility to or from these.
_TEGRA = {53, 62, 72, 87, 88, 101}
_ENTRY = {"name": str, "variant": dict, "file": str, "sha256": str, "kernels": dict, "images": list}


class LoadError(RuntimeError):
    """The folder is missing or damaged, or this machine cannot load what it holds."""


class Parameter(NamedTuple):
    """One of a kernel's parameters. Its type is None where the compiler did not tell it."""

    type: str | None
    size: int
    offset: int


def load(path: str | os.PathLike[str]) -> Library:
    """Open an output folder, given it or its index.json. Only the index is read."""
    return Library(path)


class Library:
    """The modules of one output folder. Safe to share between threads."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        place = Path(os.path.abspath(path))
        self._path = place if place.is_file() or place.suffix == ".json" else place / "index.json"
        self._lock = threading.Lock()
        self._entries = _read_index(self._path)
        self._by_variant: dict[object, Module] = {}
        self._fatbins: dict[tuple[str, str], _Fatbin] = {}
        self._by_request: dict[object, Module] = {}

    def modules(self) -> list[str]:
        """The names of the modules that were built."""
        return list(self._entries)

    def variants(self, name: str, /) -> list[dict[str, str]]:
        """The variants of a module that were built. A module without a matrix has one: `{}`."""
        return [dict(entry["variant"]) for entry in _entries_of(self._entries, name)]

    def module(self, name: str, /, **variant: object) -> Module:
        """One variant of a module, read and checked on first use. Keys that fit one select it."""
        wanted = {k: str(v).lower() if isinstance(v, bool) else str(v) for k, v in variant.items()}
        request = name, *wanted.items()
        with self._lock:
            if request not in self._by_request:
                entry = _select(self._entries, name, wanted)
                if _identity(entry) not in self._by_variant:
                    self._by_variant[_identity(entry)] = self._open(entry)
                self._by_request[request] = self._by_variant[_identity(entry)]
            return self._by_request[request]

    def reload(self) -> bool:
        """Read the index again, and say whether anything changed. Modules in hand stay the same."""
        with self._lock:
            earlier, self._entries = self._entries, _read_index(self._path)
            now = {_identity(entry): entry for each in self._entries.values() for entry in each}
            # A module may come from a build in between, even if the two indexes are equal.
            kept = {key: m for key, m in self._by_variant.items() if now.get(key) == m._entry}
            if earlier == self._entries and len(kept) == len(self._by_variant):
                return False
            self._by_variant, self._by_request = kept, {}
            self._fatbins = {_file(m._entry): m._fatbin for m in kept.values()}
            return True

    def _open(self, entry: dict[str, Any]) -> Module:
        # A build stages all its files, renames the fatbins, and renames the index last. So a
        # fatbin that differs is newer than our index, or than the one on disk, or else damaged.
        deadline = time.monotonic() + _PUBLISH_SECONDS
        while True:
            path = self._path.parent / entry["file"]
            if _file(entry) in self._fatbins:
                return Module(path, entry, self._fatbins[_file(entry)])
            try:
                data = path.read_bytes()
                if hashlib.sha256(data).hexdigest() == entry["sha256"]:
                    self._fatbins[_file(entry)] = _Fatbin(data)
                    continue
                problem = f"does not match its checksum in {self._path.name}"
            except OSError as error:
                problem = f"cannot be read ({error.strerror})"
            publishing = any(path.parent.glob(_STAGED)) and time.monotonic() < deadline
            newest = _select(_read_index(self._path), entry["name"], entry["variant"])
            if newest == entry:
                if not publishing:
                    raise LoadError(f"{path} {problem}; build or install it again")
                time.sleep(0.01)
            entry = newest


class _Fatbin:
    """A file's bytes and the driver's copy of them, which merged variants share."""

    def __init__(self, data: bytes) -> None:
        self.data, self.lock = data, threading.Lock()
        self.code: Any = None


class Module:
    """One variant, from `Library.module`. It never changes, whatever happens to its file."""

    def __init__(self, path: Path, entry: dict[str, Any], data: bytes | _Fatbin) -> None:
        self._fatbin = data if isinstance(data, _Fatbin) else _Fatbin(data)
        self.name: str = entry["name"]
        self.variant: dict[str, str] = dict(entry["variant"])
        self.kernels: tuple[str, ...] = tuple(entry["kernels"])
        self.path, self.data = path, self._fatbin.data
        self._entry = entry
        self._spellings = {_squeezed(name): name for name in self.kernels}
        self._loaded: dict[tuple[str, int], Any] = {}
        self._launchers: dict[str, Any] = {}

    def __repr__(self) -> str:
        return f"<Module {self._label()}>"

    def symbol(self, name: str) -> str:
        """The symbol of a kernel or a listed variable, however its name is spaced."""
        return self._symbols(name)[0]

    def parameters(self, name: str) -> tuple[Parameter, ...]:
        """A kernel's parameters. Like `symbol`, it gives the first image's if they differ."""
        found = self._parameters(name, {})
        if found is None:
            raise LookupError(
                f"the index has no parameters for `{name}` of {self._label()}; if that is a"
                " kernel, build it again with this release of batchjit"
            )
        return found

    def launch(
        self,
        name: str,
        grid: int | Sequence[int],
        block: int | Sequence[int],
        *arguments: Any,
        stream: Any = None,
        shared_bytes: int = 0,
    ) -> None:
        """Check the arguments, and queue the kernel on `stream` or else the arrays' current one."""
        if name not in self._launchers:
            from ._launch import Launcher

            label = f"`{self._listed(name)}` in {self._label()}"
            load = functools.partial(self._for_launch, name)
            self._launchers[name] = Launcher(_driver(), label, load)
        self._launchers[name].launch(grid, block, arguments, stream, shared_bytes)

    def kernel(self, name: str) -> Any:
        """A `cuda.core.Kernel`, loaded on the current device if this thread has one."""
        return self._load(name)[0]

    def _for_launch(self, name: str) -> tuple[Any, dict[str, Any]]:
        handle, cuda = self._load(name)[1], _driver()
        images = self._fitting(_gpus(cuda, _current_device(cuda)))
        return handle, {image["arch"]: self._parameters(name, image) for image in images}

    def _parameters(self, name: str, image: dict[str, Any]) -> tuple[Parameter, ...] | None:
        known = self._entry.get("parameters", {}) | image.get("parameters", {})
        found = known.get(self._listed(name))
        if found is None:
            return None
        return tuple(Parameter(each["type"], each["size"], each["offset"]) for each in found)

    def _load(self, name: str) -> Any:
        """The kernel, as cuda.core's object and as the driver's handle."""
        symbols, cuda = self._symbols(name), _driver()
        device = _current_device(cuda)

        def fetch(code: Any, symbol: str) -> tuple[Any, Any]:
            status, handle = cuda.cuLibraryGetKernel(code.handle, symbol.encode())
            if not status and device is not None:
                # The driver loads lazily, and would otherwise fail at the launch.
                status, _ = cuda.cuKernelGetFunction(handle)
            return status, None if status else (code.get_kernel(symbol), handle)

        if device is None:
            # With no context the driver cannot be asked, so go by the index.
            if all(_too_new(cuda, image) for image in self._fitting(_gpus(cuda, None))):
                raise self._failure(cuda, name, "")
            return self._fetch(cuda, name, symbols, fetch)
        if (name, device) not in self._loaded:
            self._loaded.setdefault((name, device), self._fetch(cuda, name, symbols, fetch))
        return self._loaded[name, device]

    def variable(self, name: str) -> tuple[int, int]:
        """The address and size, on the current device, of a variable listed as `&name`."""
        symbols, cuda = self._symbols(name), _driver()
        if _current_device(cuda) is None:
            raise LoadError(f"`{name}` needs a current device; call Device().set_current() first")

        def fetch(code: Any, symbol: str) -> tuple[Any, Any]:
            status, address, size = cuda.cuLibraryGetGlobal(code.handle, symbol.encode())
            if status == cuda.CUresult.CUDA_ERROR_NOT_FOUND:
                status, address, size = cuda.cuLibraryGetManaged(code.handle, symbol.encode())
            return status, None if status else (int(address), int(size))

        address, size = self._fetch(cuda, name, symbols, fetch)
        return address, size

    def _label(self) -> str:
        return f"{self.name}({_shown(self.variant)})" if self.variant else self.name

    def _listed(self, name: str) -> str:
        kernels = self._entry["kernels"]
        listed = name if name in kernels else self._spellings.get(_squeezed(name))
        if listed is None:
            raise LookupError(f"{self._label()} has no kernel `{name}`; {_nearest(name, kernels)}")
        return listed

    def _symbols(self, name: str) -> list[str]:
        """Usually one, but a name may stand for another symbol in each image."""
        kernels, listed = self._entry["kernels"], self._listed(name)
        others = (image.get("kernels", {}).get(listed) for image in self._entry["images"])
        return [kernels[listed], *filter(None, others)]

    def _fitting(self, gpus: list[tuple[str, int]]) -> list[dict[str, Any]]:
        return [i for i in self._entry["images"] if any(_fits(i["arch"], n) for _, n in gpus)]

    def _fetch(
        self, cuda: Any, name: str, symbols: list[str], fetch: Callable[[Any, str], tuple[Any, Any]]
    ) -> Any:
        from cuda.core import ObjectCode

        with self._fatbin.lock:
            try:
                # One CUlibrary serves every device and context.
                if self._fatbin.code is None:
                    code = ObjectCode.from_fatbin(self.data)
                    _ = code.handle  # This loads it. A failed load is not kept.
                    self._fatbin.code = code
                for symbol in symbols:
                    status, found = fetch(self._fatbin.code, symbol)
                    if not status:
                        return found
                said = status.name
            except Exception as error:  # cuda.core's error class has no public name.
                said = str(error).partition(":")[0] if "CUDA_ERROR" in str(error) else repr(error)
        raise self._failure(cuda, name, said)

    def _failure(self, cuda: Any, name: str, said: str) -> LoadError:
        gpus, images = _gpus(cuda, _current_device(cuda)), self._entry["images"]
        version, fitting = cuda.cuDriverGetVersion()[1], self._fitting(gpus)
        add = "add " + " and ".join(f"sm_{n}" for n in sorted({n for _, n in gpus})) + " to `archs`"
        if not fitting:
            why = f"no image in it runs on this GPU; {add} and build again"
        elif "UNSUPPORTED_PTX_VERSION" in said or all(_too_new(cuda, each) for each in fitting):
            why = f"its PTX is too new for this driver; {add} and build again, or update the driver"
        elif "NOT_FOUND" in said:
            why = "the image for this GPU does not hold it; check the source's __CUDA_ARCH__ tests"
        else:
            why = "the driver refused it"
        held = [
            each["arch"] + (f" (PTX {each['ptx_version']})" if "ptx_version" in each else "")
            for each in images
        ]
        return LoadError(
            f"cannot load `{name}` from {self._label()}: {why}\n"
            f"  GPU: {', '.join(dict.fromkeys(f'{gpu} (sm_{n})' for gpu, n in gpus))}\n"
            f"  driver: CUDA {version // 1000}.{version % 1000 // 10}"
            f"{f', which said {said}' if said else ''}\n"
            f"  the module holds: {', '.join(held)}"
        )


def _read_index(path: Path) -> dict[str, list[dict[str, Any]]]:
    entries: dict[str, list[dict[str, Any]]] = {}
    try:
        index = json.loads(path.read_bytes())
        if index["format"] > _FORMAT:
            raise LoadError(
                f"{path} has format {index['format']}, from a newer batchjit; upgrade batchjit"
            )
        for entry in index["modules"]:
            typed = all(isinstance(entry[key], kind) for key, kind in _ENTRY.items())
            if not typed or os.path.basename(entry["file"]) != entry["file"]:
                raise ValueError
            entries.setdefault(entry["name"], []).append(entry)
    except OSError as error:
        raise LoadError(
            f"cannot read {path} ({error.strerror}); name a folder that `batchjit build` wrote"
        ) from None
    except (ValueError, LookupError, TypeError, RecursionError):
        raise LoadError(f"{path} is not a batchjit index; build or install it again") from None
    return entries


def _identity(entry: dict[str, Any]) -> object:
    return entry["name"], frozenset(entry["variant"].items())


def _file(entry: dict[str, Any]) -> tuple[str, str]:
    return entry["file"], entry["sha256"]


def _entries_of(entries: dict[str, list[dict[str, Any]]], name: str) -> list[dict[str, Any]]:
    if name not in entries:
        raise LookupError(f"there is no module `{name}`; {_nearest(name, entries)}")
    return entries[name]


def _select(
    entries: dict[str, list[dict[str, Any]]], name: str, wanted: dict[str, str]
) -> dict[str, Any]:
    built = _entries_of(entries, name)
    fitting = [entry for entry in built if wanted.items() <= entry["variant"].items()]
    fitting = [entry for entry in fitting if entry["variant"] == wanted] or fitting
    if len(fitting) == 1:
        return fitting[0]
    ranked = sorted(fitting or built, key=lambda e: -len(wanted.items() & e["variant"].items()))
    choices = _some(f"({_shown(entry['variant'])})" for entry in ranked)
    if fitting:
        raise LookupError(f"{name}({_shown(wanted)}) fits {len(fitting)} variants: {choices}")
    fix = f"nearest: {choices}" if ranked[0]["variant"] else "it has no matrix, so give no keys"
    raise LookupError(f"{name} has no variant ({_shown(wanted)}); {fix}")


def _shown(variant: dict[str, str]) -> str:
    return ", ".join(f"{key}={value}" for key, value in variant.items())


def _squeezed(name: str) -> str:
    return "".join(name.split()).removeprefix("&")


def _some(texts: Iterable[str]) -> str:
    every = list(texts)
    return ", ".join(every[:6]) + (f" and {len(every) - 6} more" if every[6:] else "")


def _nearest(name: str, known: Iterable[str]) -> str:
    from difflib import SequenceMatcher

    ranked = sorted(known, key=lambda each: -SequenceMatcher(None, name, each).ratio())
    return "nearest: " + _some(f"`{each}`" for each in ranked) if ranked else "none was built"


def _fits(arch: str, gpu: int) -> bool:
    kind, _, rest = arch.partition("_")
    number = int(rest.rstrip("af"))
    if kind == "lto" or number > gpu or (rest.endswith("a") and number != gpu):
        return False
    if number == gpu or (kind == "compute" and rest.isdigit()):
        return True
    return number // 10 == gpu // 10 and not {number, gpu} & _TEGRA


def _too_new(cuda: Any, image: dict[str, Any]) -> bool:
    """PTX 8.n needs at least CUDA 12.n, and 9.n needs 13.n."""
    major, minor = map(int, image.get("ptx_version", "0.0").split("."))
    return bool((major + 4) * 1000 + minor * 10 > cuda.cuDriverGetVersion()[1])


@functools.cache
def _driver() -> Any:
    try:
        from cuda.bindings import driver
        from cuda.core import ObjectCode  # noqa: F401
    except ImportError as error:
        raise LoadError(
            f"loading onto a GPU needs cuda.core 0.5 or newer ({error});"
            " run: pip install 'cuda-core[cu13]', or [cu12] for a CUDA 12 driver"
        ) from None
    try:
        (status,) = driver.cuInit(0)
    except Exception as error:  # Its class differs between releases of cuda-bindings.
        raise LoadError("no NVIDIA driver was found; check that nvidia-smi works") from error
    if status:
        raise LoadError(f"no GPU can be used ({status.name}); check that nvidia-smi works")
    return driver


def _current_device(cuda: Any) -> int | None:
    status, device = cuda.cuCtxGetDevice()
    return None if status else int(device)


def _gpus(cuda: Any, device: int | None) -> list[tuple[str, int]]:
    """The name and arch number of one device, or of all."""
    kinds, found = cuda.CUdevice_attribute, []
    for each in range(cuda.cuDeviceGetCount()[1]) if device is None else [device]:
        major = cuda.cuDeviceGetAttribute(kinds.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, each)
        minor = cuda.cuDeviceGetAttribute(kinds.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, each)
        name = cuda.cuDeviceGetName(256, each)[1].partition(b"\0")[0].decode(errors="replace")
        found.append((name, major[1] * 10 + minor[1]))
    return found
