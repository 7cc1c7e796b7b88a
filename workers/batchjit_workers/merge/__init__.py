"""Compile many variants as one program, where each is known to mean what it means alone.

The headers are parsed once, and each variant's text follows in a namespace of its own:

    #include <cub/block/block_reduce.cuh>       // shared, with the varying macros trapped
    namespace batchjit_v0_ {                    // THREADS is 128
    extern "C++" __global__ void sum(int* p) { ... }
    }
    namespace batchjit_v1_ { ... }              // THREADS is 256

Variants that differ only in their listed kernels need no namespaces: their text is compiled as is.

These parts write the program:

    split.py           which text is shared and which is each variant's own
    loops.py           which small headers are better as own text
    homes.py           where text that adds to a header's namespace must stand
    program.py         the program, with guards that the compiler itself checks

A namespace can change which function a call finds, and the variants could meet through macros,
pragmas and variables. These parts check that, and the group is `Declined` where one is in doubt:

    declarations.py    what the own text declares, as the compiler expanded it
    overloads.py       that its own calls find the same of those
    displaced.py       that an include or a header means the same where merging puts it
    lookup.py          that no header could find, or miss, one of those names
    own_types.py       nor miss a function of its own, for lack of a global type
    image.py           that the finished code shares nothing between variants
    dynamic_shared.py  nor aligns an array otherwise
    holdings.py        which kernels each variant has
    branches.py        which variants a spot check needs, to see the code under every #if
    warnings.py        whose each warning is

`compile.py` puts them in order, `files.py`, `macros.py` and `mentions.py` read the headers, and
`failures.py` the errors. The groups come from `batchjit/plan/merging.py`. `batchjit/run/rounds.py`
adds spot checks against plain compiles, and replaces a declined group: its variants are built one
by one, or merged again without those that failed.
"""
