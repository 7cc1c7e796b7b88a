"""Plan the jobs of one module: its compiles, links and fatbins."""

import functools
import itertools
import os
import re
from collections.abc import Callable, Hashable
from typing import Any, Literal, TypeVar

import msgspec

from batchjit.manifest.load import Module
from batchjit.plan import flags, merging, variants
from batchjit.plan.jobs.base import Job, Prebuilt, Recipe
from batchjit.plan.jobs.compile import CompileJob
from batchjit.plan.jobs.link import LinkJob
from batchjit.plan.jobs.pack import PackJob, Replacement
from batchjit.plan.merging import Wanted
from batchjit.snapshot import Snapshot
from batchjit.toolchain.installation import Toolchain
from batchjit_workers.arch import Arch
from batchjit_workers.files import clean_text, digest
from batchjit_workers.images import entries, prebuilt
from batchjit_workers.protocol import IMAGE_KINDS, Member

J = TypeVar("J", bound=Job)

# How often an optional group is merged again without its suspects, before all are built alone.
_RETRIES = 4


class Planned:
    """What the modules have in common. A job that several of them need is planned once."""

    def __init__(self) -> None:
        self.jobs: list[Job] = []
        self.compiles: dict[Hashable, CompileJob] = {}
        self.links: dict[Hashable, LinkJob] = {}
        self.prebuilt: dict[str, Prebuilt] = {}


class ModulePlanner:
    """Adds one module's jobs to the plan."""

    def __init__(
        self,
        planned: Planned,
        module: Module,
        targets: list[Arch],
        toolchain: Toolchain,
        snapshot: Snapshot,
        notice: Callable[[str], None],
    ) -> None:
        self._planned, self._module, self._notice = planned, module, notice
        self._targets, self._toolchain, self._snapshot = tuple(targets), toolchain, snapshot
        self._flags = flags.of(module, toolchain, snapshot, notice)
        self._options: dict[tuple[Arch, bool], tuple[str, ...]] = {}
        self._texts: dict[str, tuple[bytes, str]] = {}
        self._scouts: dict[str, Job] = {}
        self._libraries = [self._library(number) for number in range(len(module.libraries))]
        self._inline = variants.inline_name(module) if module.code else None
        self._only_ltoir = all(arch.kind == "lto" for arch in targets)
        self._has_ptx = any(arch.kind == "compute" for arch in targets)
        # Where a row of the matrix lacks a key, `defines` may give the default.
        self._defaults = {key: value for key, (_, value) in module.settings.defines.items()}
        base = module.settings.base_arch
        for arch in targets:
            if base and arch.kind != "lto" and not base.fits(arch):
                module.settings.nodes["base_arch"].fail(
                    f"code parsed for {base} cannot be built for {arch}; choose a `base_arch`"
                    " without a suffix, and no higher than the lowest of `archs`"
                )

    def _new(self, kind: type[J], group: list[Wanted], **fields: Any) -> J:
        jobs, first = self._planned.jobs, group[0].variant.texts
        merged = tuple(each.variant.texts for each in group) if len(group) > 1 else ()
        job = kind(id=len(jobs), module=self._module, variant=first, variants=merged, **fields)
        jobs.append(job)
        return job

    def wanted(self, variant: variants.Variant, place: int, file: str) -> Wanted:
        module = self._module
        names = variant.sources + ([self._inline] if self._inline else [])
        compiled = [name for name in names if not variants.link_kind(name)]
        listed = variants.expressions(module, variant.values, compiled, self._snapshot.view.root)
        for kernel in variant.kernels:
            source = self.source_of(kernel, names, listed)
            listed[source] = tuple(dict.fromkeys((*listed.get(source, ()), kernel)))
        macros = tuple(
            (key, flags.macro_text(value))
            for key, value in sorted((self._defaults | variant.values).items())
            if key in module.macros and value is not False
        )
        return Wanted(variant, place, file, names, macros, listed)

    def source_of(
        self, kernel: str, names: list[str], listed: dict[str | None, tuple[str, ...]]
    ) -> str | None:
        """The source to ask for an unlisted instantiation, going by where its template is seen."""
        template = kernel.partition("<")[0].rpartition(":")[2].strip()
        word = re.compile(rf"\b{re.escape(template)}\b")
        compiled = [name for name in names if not variants.link_kind(name)]
        known = [name for name, kernels in listed.items() if any(map(word.search, kernels))]
        seen = (n for n in compiled if word.search(self._text(n)[0].decode(errors="replace")))
        return next(itertools.chain(known, seen, compiled), None)

    def most_merged(self, every: list[Wanted]) -> int:
        most = self._module.settings.merge
        # A default of `merge` may well be meant for the other modules.
        is_inherited = "merge" not in self._module.node.value
        if most == 1 or (len(every) < 2 and is_inherited):
            return 1
        if why := merging.obstacle(self._module, every, self._targets, self._flags):
            self._notice(f"{self._module.name} is not merged: {why}")
            return 1
        return most

    def apart(self, group: list[Wanted]) -> list[PackJob]:
        return [self._fatbin([each], each.macros, each.file) for each in group]

    def merged(
        self, group: list[Wanted], trapped: list[str], file: str, retries: int = _RETRIES
    ) -> PackJob:
        """The group's fatbin. If it is declined, more jobs are planned during the build."""

        def plan_replacement(suspects: set[int]) -> Replacement:
            if not suspects or not retries:
                return Replacement(self.apart(group), [])
            alone = self.apart([group[number] for number in sorted(suspects)])
            rest = [each for number, each in enumerate(group) if number not in suspects]
            if len(rest) < 2:
                return Replacement(alone, self.apart(rest))
            return Replacement(alone, [self.merged(rest, trapped, file, retries - 1)])

        job = self._fatbin(group, merging.macros_above(group, trapped), file)
        job.plan_replacement = plan_replacement
        # Variants that differ only in their `kernels` are compiled from the very same text.
        if any(each.macros != group[0].macros for each in group):
            job.plan_witness = functools.cache(
                lambda like, n: self.plan_witness(like, group[n], "code")
            )
        return job

    def plan_witness(
        self, like: CompileJob, variant: Wanted, of: Literal["code", "variables"]
    ) -> Job:
        """Add a compile of that job's source, for its arch, and of one variant."""
        recipe = msgspec.structs.replace(
            like.recipe,
            macros=variant.macros,
            expressions=variant.listed.get(like.recipe.source, ()),
            members=(),
            examine=(of,),
            is_witness=True,
        )
        same = {name: getattr(like, name) for name in ("identity", "arch", "text", "nvcc")}
        scout = (like.scout or like) if like.variants else None
        return self._new(CompileJob, [variant], **same, recipe=recipe, scout=scout)

    def _fatbin(self, group: list[Wanted], macros: merging.Macros, file: str) -> PackJob:
        module, settings, names = self._module, self._module.settings, group[0].names
        one_source = len(names) == 1 and not variants.link_kind(names[0])
        alone = one_source and not self._libraries
        images: list[Job] = []
        for arch in self._targets:
            # An lto_XX image is left unlinked, so its libraries are the consumer's to add.
            unlinked = arch.kind == "lto" and one_source
            if unlinked or (alone and not settings.lto and not settings.base_arch):
                images.append(self._compile(group, names[0], arch, False, macros))
                continue
            if finished := self._finished(arch, names):
                images.append(self._link(group, arch, (finished,)))
                continue
            self._check_linkable(arch, names)
            # nvJitLink gives PTX only from LTO-IR.
            through_lto = settings.lto or settings.base_arch or arch.kind == "compute"
            parsed = (settings.base_arch or arch)._replace(kind="lto") if through_lto else arch
            inputs = [
                self._prebuilt(name)
                if variants.link_kind(name)
                else self._compile(group, name, parsed, True, macros)
                for name in names
            ]
            images.append(self._link(group, arch, (*inputs, *self._libraries)))
        if settings.link_options and not any(job.kind == "link" for job in images):
            own = module.node.value.get("link_options")
            if own:
                module.node.child("link_options").fail(
                    "this module has one source and is not linked; remove it, or set `lto = true`"
                )

        default = "balance" if self._toolchain.installation.major > 12 else "speed"
        return self._new(
            PackJob,
            group,
            needs=tuple(images),
            identity=self._toolchain.identity,
            archs=self._targets,
            compress=settings.compress or default,
            ptxas_options=self._flags.driver if self._has_ptx else "",
            relocatable=self._flags.relocatable,
            file=file,
            places=tuple(each.place for each in group),
            unlisted=tuple(each.variant.texts for each in group if each.variant.unlisted),
            expected=group[0].listed.get(None, ()),
            code_file=self._inline if self._flags.debug else None,
        )

    def _finished(self, arch: Arch, names: list[str]) -> Prebuilt | None:
        """The arch's image as it stands, if the one input is a fatbin that has it."""
        if len(names) > 1 or self._libraries or variants.link_kind(names[0]) != "fatbin":
            return None
        image = prebuilt.finished_image(self._prebuilt(names[0]).data, arch)
        return Prebuilt(names[0], IMAGE_KINDS[arch.kind], image, digest(image)) if image else None

    def _check_linkable(self, arch: Arch, names: list[str]) -> None:
        kinds = {name: variants.link_kind(name) for name in names}
        lone = kinds[names[0]] if len(names) == 1 and not self._libraries else None
        if arch.kind == "lto" and lone != "ltoir":
            self._module.node.fail(
                f"{arch} needs exactly one C++ source or LTO-IR file, since a fatbin gives the"
                " linker one LTO-IR image; set `each_source = true`, or leave it out of `archs`"
            )
        blocking = [name for name, kind in kinds.items() if kind not in (None, "ltoir")]
        blocking += [library.name for library in self._libraries]
        if arch.kind == "compute" and blocking and lone != "ptx":
            self._module.node.fail(
                f"cannot give PTX for {arch}: the linker makes PTX only from C++ and LTO-IR, and"
                f" {blocking[0]} is neither; give this module `archs` of its own, without {arch}"
            )

    def _compile(
        self,
        group: list[Wanted],
        name: str,
        arch: Arch,
        relocatable: bool,
        macros: merging.Macros,
    ) -> CompileJob:
        if (arch, relocatable) not in self._options:
            mode = ["-dlto"] if arch.kind == "lto" else ["-rdc=true"] if relocatable else []
            target = arch._replace(kind="compute") if arch.kind == "lto" else arch
            self._options[arch, relocatable] = (f"-arch={target}", *mode, *self._flags.compile)
        text, text_digest = self._text(name)
        nvcc = self._flags.nvcc
        members: tuple[Member, ...] = ()
        if len(group) > 1:
            members = tuple(Member(each.macros, each.listed.get(name, ())) for each in group)
        recipe = Recipe(
            compiler="",
            source=name,
            source_digest=text_digest,
            output=IMAGE_KINDS[arch.kind],
            options=self._options[arch, relocatable],
            macros=macros,
            expressions=() if members else group[0].listed.get(name, ()),
            members=members,
            stand_ins=self._flags.stand_ins,
            list_ltoir_kernels=self._only_ltoir,
            folder=os.path.realpath(self._snapshot.view.root) if self._flags.real_paths else None,
            optional=self._module.settings.optional,
        )
        # What becomes of a job depends on its scout, so modules share one only if they share both.
        scout = self._scouts.get(name) if members else None
        if scout and scout.recipe == recipe:
            scout = None  # This is the scout itself, asked for again.
        key, compiles = (recipe, nvcc and nvcc.identity, scout), self._planned.compiles
        if key not in compiles:
            identity = (lambda: nvcc.identity) if nvcc else self._toolchain.identity
            compiles[key] = self._new(
                CompileJob,
                group,
                identity=identity,
                arch=arch,
                recipe=recipe,
                text=text,
                nvcc=nvcc,
                scout=scout,
            )
        if scout:
            scout.is_scout = True
        elif members:
            self._scouts[name] = compiles[key]
        return compiles[key]

    def _link(
        self, group: list[Wanted], arch: Arch, inputs: tuple[CompileJob | Prebuilt, ...]
    ) -> LinkJob:
        key = arch, inputs, self._flags.link, self._module.settings.optional
        links = self._planned.links
        if key not in links:
            links[key] = self._new(
                LinkJob,
                group,
                arch=arch,
                needs=tuple(each for each in inputs if not isinstance(each, Prebuilt)),
                identity=self._toolchain.identity,
                inputs=inputs,
                options=self._flags.link,
                files=self._flags.link_files,
            )
        return links[key]

    def _text(self, name: str) -> tuple[bytes, str]:
        if name not in self._texts:
            code = self._module.code
            if code and name == self._inline:
                text = clean_text(code.value.encode())
                if self._flags.debug and not self._module.is_generated:
                    # The name stays beside the manifest, so that includes resolve as ever.
                    published = re.sub(r'["\\\n]', _octal, f"{self._snapshot.out}/{name}")
                    text = f'#line 1 "{published}"\n'.encode() + text
            else:
                text = self._read(name, binary=False)
            if b"\0" in text:
                what = "the text" if self._module.is_generated else name
                self._module.node.fail(f"{what} holds a NUL byte; save it as UTF-8 text")
            self._texts[name] = text, digest(text)
        return self._texts[name]

    def _read(self, name: str, *, binary: bool) -> bytes:
        data = self._snapshot.content(name, binary=binary)
        if data is None:
            self._module.node.fail(f"{name} cannot be read; check its permissions")
        return data

    def _prebuilt(self, name: str, label: str | None = None) -> Prebuilt:
        prebuilt = self._planned.prebuilt
        if name not in prebuilt:
            kind, data = variants.link_kind(name), self._read(name, binary=True)
            assert kind
            data = clean_text(data) if kind == "ptx" else data
            if entries.holds_tile_ir(data):
                self._notice(f"the tile kernels of {name} are left out: batchjit packs no Tile IR")
            prebuilt[name] = Prebuilt(label or name, kind, data, digest(data))
        return prebuilt[name]

    def _library(self, number: int) -> Prebuilt:
        node = self._module.libraries[number]
        file = f"lib{node.string().removeprefix('lib').removesuffix('.a')}.a"
        for folder in self._toolchain.installation.library_dirs:
            if "/" not in file and os.path.isfile(f"{folder}/{file}"):
                return self._prebuilt(f"{folder}/{file}", file)
        fix = "the one that device code can link is `cudadevrt`"
        if file == "libcudadevrt.a":
            fix = "the wheels of CUDA 12.9 and newer have it"
        node.fail(f"the toolkit has no {file}; {fix}")


def _octal(found: re.Match[str]) -> str:
    return f"\\{ord(found[0]):03o}"
