# From batchjit. A build replaces its copies of this file, so do not edit those.
"""One variant: its kernels, and loading them onto a GPU."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ._fatbin import Fatbin
from ._gpus import current_device, driver, fits, gpus_of, too_new
from ._index import LoadError, nearest, shown, squeezed
from ._record import record


class Parameter(NamedTuple):
    """One of a kernel's parameters. Its type is None where the compiler did not tell it."""

    type: str | None
    size: int
    offset: int


class Fallback:
    """Where a module gets what its own fatbin lacks. This one has nothing to give."""

    # Whether the code of its modules leaves the GPU when the program lets go of them.
    unloads = False

    def instantiation(self, entry: dict[str, Any], kernel: str) -> Module | None:
        record(entry["library"], entry["name"], entry["variant"], kernel)
        return None

    def image(self, entry: dict[str, Any], gpu: int) -> Module | None:
        return None


class Module:
    """One variant, from `Library.module`. It never changes, whatever happens to its file."""

    def __init__(self, entry: dict[str, Any], fatbin: Fatbin, fallback: Fallback) -> None:
        self.name: str = entry["name"]
        self.variant: dict[str, str] = dict(entry["variant"])
        self.kernels: tuple[str, ...] = tuple(entry["kernels"])
        self.data = fatbin.data
        self._entry, self._fatbin, self._fallback = entry, fatbin, fallback
        self._spellings = {squeezed(name): name for name in self.kernels}
        self._loaded: dict[tuple[str, int], Any] = {}
        self._launchers: dict[str, Any] = {}
        # What was compiled later: by an instantiation's name, and by a compute capability.
        self._supplied: dict[str | int, Module] = {}

    @property
    def path(self) -> Path:
        return self._fatbin.path()

    def __repr__(self) -> str:
        return f"<Module {self._label()}>"

    def symbol(self, name: str) -> str:
        """The symbol of a kernel or a listed variable, however its name is spaced."""
        return self._holding(name)._symbols(name)[0]

    def parameters(self, name: str) -> tuple[Parameter, ...]:
        """A kernel's parameters. Like `symbol`, it gives the first image's if they differ."""
        found = self._holding(name)._parameters(name, {})
        if found is None:
            raise LookupError(
                f"the index has no parameters for `{name}` of {self._label()}; if that is a"
                " kernel, build it again with this release of batchjit"
            )
        return found

    def image(self, arch: str | None = None) -> bytes:
        """An arch's cubin, or the PTX of a `compute_XX`. With only one arch, none need be named."""
        archs = [each["arch"] for each in self._entry["images"]]
        arch = archs[0] if arch is None and len(archs) == 1 else arch
        if arch is None or arch not in archs:
            asked = "several images" if arch is None else f"no image for {arch}"
            raise LookupError(f"{self._label()} has {asked}; name one of {', '.join(archs)}")
        data = self._fatbin.images.get(arch) or self._fatbin.unpacked(archs.index(arch))
        if data is None:
            raise LookupError(
                f'{self._label()} has its {arch} image compressed; build with compress = "none"'
            )
        return data.rstrip(b"\0") if arch.startswith("compute") else data

    def launch(
        self,
        name: str,
        grid: int | Sequence[int],
        block: int | Sequence[int],
        *arguments: Any,
        stream: Any = None,
        shared_bytes: int = 0,
        cluster: int | Sequence[int] | None = None,
        cooperative: bool = False,
        programmatic: bool = False,
    ) -> None:
        """Check the arguments, and queue the kernel on `stream` or else the arrays' current one."""
        launcher = self._launchers.get(name) or self._new_launcher(name)
        is_plain = cluster is None and not cooperative and not programmatic
        modes = None if is_plain else (cluster, cooperative, programmatic)
        launcher.launch(grid, block, arguments, stream, shared_bytes, modes)

    def _new_launcher(self, name: str) -> Any:
        from ._launch import Launcher

        label = f"`{self._holding(name)._listed(name)}` in {self._label()}"
        # With a circle of references, it would be the garbage collector that unloads the code.
        this = weakref.proxy(self)

        def keep_loaded() -> None:
            this._running(name)._fatbin.keep_loaded()

        on_capture = keep_loaded if self._fallback.unloads else None
        launcher = Launcher(driver(), label, lambda: this._for_launch(name), on_capture)
        return self._launchers.setdefault(name, launcher)

    def kernel(self, name: str) -> Any:
        """A `cuda.core.Kernel`, loaded on the current device if this thread has one."""
        module = self._running(name)
        module._fatbin.keep_loaded()
        return module._load(name)[0]

    def _holding(self, name: str) -> Module:
        """The module that has a kernel: this one, unless that is an unlisted instantiation."""
        if name in self._entry["kernels"] or "<" not in name or name.lstrip().startswith("&"):
            return self
        key = squeezed(name)
        if key not in self._spellings and key not in self._supplied:
            self._supply(key, self._fallback.instantiation(self._entry, " ".join(name.split())))
        return self._supplied.get(key, self)

    def _running(self, name: str) -> Module:
        """The same, but with an image for the current device if one can be had."""
        module = self._holding(name)
        module._listed(name)
        cuda = driver()
        device = current_device(cuda)
        if (name, device) in module._loaded:
            return module
        gpus = gpus_of(cuda, device)
        usable = [image for image in module._fitting(gpus) if not too_new(cuda, image)]
        if usable or not gpus:
            return module
        # By GPU and not by kernel, so that all its kernels see one copy of each variable.
        capability = gpus[0][1]
        if capability not in module._supplied:
            module._supply(capability, module._fallback.image(module._entry, capability))
        return module._supplied.get(capability, module)

    def _supply(self, key: str | int, module: Module | None) -> None:
        if module:
            # Of two threads that missed together, the first decides.
            self._supplied.setdefault(key, module)

    def _for_launch(self, name: str) -> tuple[Any, dict[str, Any]]:
        module, cuda = self._running(name), driver()
        handle = module._load(name)[1]
        images = module._fitting(gpus_of(cuda, current_device(cuda)))
        return handle, {image["arch"]: module._parameters(name, image) for image in images}

    def _parameters(self, name: str, image: dict[str, Any]) -> tuple[Parameter, ...] | None:
        known = self._entry.get("parameters", {}) | image.get("parameters", {})
        found = known.get(self._listed(name))
        if found is None:
            return None
        return tuple(Parameter(each["type"], each["size"], each["offset"]) for each in found)

    def _load(self, name: str) -> Any:
        """The kernel, as cuda.core's object and as the driver's handle."""
        symbols, cuda = self._symbols(name), driver()
        device = current_device(cuda)

        def fetch(code: Any, symbol: str) -> tuple[Any, Any]:
            status, handle = cuda.cuLibraryGetKernel(code.handle, symbol.encode())
            if not status and device is not None:
                # The driver loads lazily, and would otherwise fail at the launch.
                status, _ = cuda.cuKernelGetFunction(handle)
            return status, None if status else (code.get_kernel(symbol), handle)

        if device is None:
            # With no context the driver cannot be asked, so go by the index.
            if all(too_new(cuda, image) for image in self._fitting(gpus_of(cuda, None))):
                raise self._failure(cuda, name, "")
            return self._fetch(cuda, name, symbols, fetch)
        if (name, device) not in self._loaded:
            self._loaded.setdefault((name, device), self._fetch(cuda, name, symbols, fetch))
        return self._loaded[name, device]

    def variable(self, name: str) -> tuple[int, int]:
        """The address and size, on the current device, of a variable listed as `&name`."""
        return self._running(self._listed(name))._variable(name)

    def _variable(self, name: str) -> tuple[int, int]:
        symbols, cuda = self._symbols(name), driver()
        if current_device(cuda) is None:
            raise LoadError(f"`{name}` needs a current device; call Device().set_current() first")

        def fetch(code: Any, symbol: str) -> tuple[Any, Any]:
            status, address, size = cuda.cuLibraryGetGlobal(code.handle, symbol.encode())
            if status == cuda.CUresult.CUDA_ERROR_NOT_FOUND:
                status, address, size = cuda.cuLibraryGetManaged(code.handle, symbol.encode())
            return status, None if status else (int(address), int(size))

        address, size = self._fetch(cuda, name, symbols, fetch)
        return address, size

    def _label(self) -> str:
        return f"{self.name}({shown(self.variant)})" if self.variant else self.name

    def _listed(self, name: str) -> str:
        kernels = self._entry["kernels"]
        listed = name if name in kernels else self._spellings.get(squeezed(name))
        # A symbol serves too: it was the only name of a kernel that is too long to demangle.
        listed = listed or next((each for each in kernels if kernels[each] == name), None)
        if listed is None:
            raise LookupError(f"{self._label()} has no kernel `{name}`; {nearest(name, kernels)}")
        return listed

    def _symbols(self, name: str) -> list[str]:
        """Usually one, but a name may stand for another symbol in each image."""
        kernels, listed = self._entry["kernels"], self._listed(name)
        others = (image.get("kernels", {}).get(listed) for image in self._entry["images"])
        return [kernels[listed], *filter(None, others)]

    def _fitting(self, gpus: list[tuple[str, int]]) -> list[dict[str, Any]]:
        return [i for i in self._entry["images"] if any(fits(i["arch"], n) for _, n in gpus)]

    def _fetch(
        self, cuda: Any, name: str, symbols: list[str], fetch: Callable[[Any, str], tuple[Any, Any]]
    ) -> Any:
        with self._fatbin.lock:
            try:
                code = self._fatbin.code(cuda)
                for symbol in symbols:
                    status, found = fetch(code, symbol)
                    if not status:
                        return found
                said = status.name
            except Exception as error:  # cuda.core's error class has no public name.
                said = str(error).partition(":")[0] if "CUDA_ERROR" in str(error) else repr(error)
        raise self._failure(cuda, name, said)

    def _failure(self, cuda: Any, name: str, said: str) -> LoadError:
        gpus, images = gpus_of(cuda, current_device(cuda)), self._entry["images"]
        version, fitting = cuda.cuDriverGetVersion()[1], self._fitting(gpus)
        add = "add " + " and ".join(f"sm_{n}" for n in sorted({n for _, n in gpus})) + " to `archs`"
        if not fitting:
            why = f"no image in it runs on this GPU; {add} and build again"
        elif "UNSUPPORTED_PTX_VERSION" in said or all(too_new(cuda, each) for each in fitting):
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
