"""Hints and warnings for sources that were written for nvcc."""


def test_common_stumbles_get_a_hint(project):
    cases = {
        "#include <vector>": "#ifndef __CUDACC_RTC__",
        "int twice(int x) { return 2 * x; }": "mark it __device__",
        "#include <curand_globals_too.h>": "pip install nvidia-curand",
        "#include <cstdint>": "`std_headers = true`",
        '#include "mine.h"': "`inclde` in `include_dirs` does not exist",
        "__global__ void k(uint n) {}": "<sys/types.h>",
    }
    modules = [f"[modules.m{n}]\ncode = '{code}'\n" for n, code in enumerate(cases)]
    project.manifest("std_headers = false\ninclude_dirs = 'inclde'\n" + "".join(modules))
    run = project.build("--keep-going", status=1)
    hints = {event["module"]: event["hint"] for event in reversed(run.events("diagnostic"))}
    assert all(hint in hints[f"m{n}"] for n, hint in enumerate(cases.values())), hints


def test_a_template_that_is_not_listed_draws_a_warning(project):
    project.manifest("[modules.k]\ncode = 'template <class T> __global__ void t(T*) {}'")
    assert "k holds no kernel" in project.build().stderr
