"""The HTML report in a real browser, JUnit XML, and GitHub annotations."""

import contextlib
import itertools
import json
import os
import random
import re
import shutil
import signal
import subprocess
from urllib.parse import unquote
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from batchjit import events, reports
from batchjit.options import Options
from batchjit.output.index import Entry, Image, Index
from batchjit.reports import github, junit, outcome
from batchjit_workers.protocol import Resources
from support import HALF, storing, wait_for
from workers.test_contents import SPILLING

AWKWARD = "</script><img src=x onerror=alert(1)><!-- &amp; \"a\" 'b' | 100%0A ]]>\n::error::next"
FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
    --disable-component-update --disable-sync --remote-debugging-pipe --window-size=1280,1100"""


class Browser:
    """Chromium, driven through the DevTools protocol on a pipe."""

    def __init__(self, process):
        self.process, self.numbers, self.session, self.heard = process, itertools.count(), {}, []
        target = self.ask("Target.createTarget", url="about:blank")
        self.session = self.ask("Target.attachToTarget", **target, flatten=True)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.ask(f"{domain}.enable")

    def hear(self):
        data = bytearray()
        while (byte := self.process.stdout.read(1)) != b"\0":
            assert byte, "Chromium has gone"
            data += byte
        self.heard.append(json.loads(data))
        return self.heard[-1]

    def ask(self, method, **params):
        message = {"id": next(self.numbers), "method": method, "params": params} | self.session
        self.process.stdin.write(json.dumps(message).encode() + b"\0")
        self.process.stdin.flush()
        while (reply := self.hear()).get("id") != message["id"]:
            pass
        return reply["result"]

    def open(self, path):
        self.heard.clear()
        self.ask("Page.navigate", url=path.as_uri())
        wait_for(lambda: self.value("document.readyState") == "complete")

    def value(self, expression):
        reply = self.ask("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def texts(self, selector):
        return self.value(f"[...document.querySelectorAll('{selector}')].map(e => e.textContent)")

    def mouse(self, selector, *kinds):
        x, y = self.value(
            f"{{ const e = document.querySelector('{selector}');"
            " e.scrollIntoView({block: 'center'});"
            " const r = e.getBoundingClientRect(); [r.x + r.width / 2, r.y + r.height / 2] }"
        )
        for kind in kinds or ("mousePressed", "mouseReleased"):
            self.ask("Input.dispatchMouseEvent", type=kind, x=x, y=y, button="left", clickCount=1)

    def type(self, selector, text):
        self.mouse(selector)
        self.ask("Input.insertText", text=text)

    def complaints(self):
        """All that reached the console, and each request but for the page itself."""
        noisy = ("Log.entryAdded", "Runtime.exceptionThrown", "Runtime.consoleAPICalled")
        sent = [each for each in self.heard if each.get("method") == "Network.requestWillBeSent"]
        urls = [each["params"]["request"]["url"] for each in sent]
        others = [url for url in urls[1:] if url != "data:,"]
        return [each for each in self.heard if each.get("method") in noisy] + others


@contextlib.contextmanager
def chromium(profile):
    names = ("chromium", "chromium-browser", "google-chrome")
    if not (program := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip("needs Chromium on PATH")
    flags = [*FLAGS.split(), f"--user-data-dir={profile}", *["--no-sandbox"] * (os.geteuid() == 0)]
    # Chromium wants the pipes as descriptors 3 and 4.
    command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", program, *flags]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, **pipes, start_new_session=True) as process:
        try:
            yield Browser(process)
        finally:
            os.killpg(process.pid, signal.SIGKILL)


@pytest.fixture(scope="module")
def running_browser(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("profile")) as browser:
        yield browser


@pytest.fixture
def browser(running_browser):
    yield running_browser
    assert running_browser.complaints() == []


def job(number, seconds=1.0, status="built", module="m", **fields):
    fields = {"worker": "local:0" if status != "cached" else None, "seconds": seconds} | fields
    return events.JobDone(
        number, "compile", module, {"N": f"{number}"}, None, None, (), status, **fields
    )


def summary(ok=True, seconds=9.0):
    return events.Summary(ok, 0, 0, 0, 0, events.PchSummary(), seconds)


def cases(path):
    return {case.get("name"): case for case in ElementTree.parse(path).iter("testcase")}


@pytest.mark.slow
def test_a_builds_report_shows_its_jobs_and_sorts_and_filters(project, browser):
    project.write("half.cu", HALF + storing("N"))
    project.write("spills.cu", SPILLING)
    text = '[modules.spills]\nsources = "spills.cu"\narchs = "sm_80 compute_80"\n'
    project.manifest(text)
    project.build()
    text += (
        '[modules.half]\nsources = "half.cu"\narchs = "80"\nmatrix.N = [1, 2, 3, 4, 5, 6, 7, 10]'
    )
    project.manifest(text)
    run = project.build("-j", "1", "--report", "out/report.html")
    browser.open(project.root / "out/report.html")

    assert browser.texts("#state") == ["passed"]
    assert "Cache hits20%2 of 10 compiles" in browser.texts(".tile")
    assert len(browser.texts(".bar")) == 16
    assert len(browser.texts(".bar.created")) == len(browser.texts("#heap .meter")) == 1
    assert len(browser.texts(".bar.used")) == run.pch["used"] - run.pch["created"] > 0
    assert "of the 1.0 GiB heap" in browser.texts("#heap")[0]
    assert len(browser.texts(".bar.critical")) == len(browser.texts("#path .meter")) == 3
    browser.mouse(".bar.created", "mouseMoved")
    assert "created a PCH" in browser.texts("#tip")[0]

    registers = "#kernels td:nth-child(4)"
    for descending in (True, False):
        browser.mouse("#kernels th:nth-child(4)")
        *figures, ptx = browser.texts(registers)
        assert figures == sorted(figures, key=int, reverse=descending)
        assert (len(figures), figures[0] == "32", ptx) == (9, descending, "\N{EN DASH}")
    browser.mouse("#kernels th:nth-child(1)")
    assert browser.texts("#kernels td:nth-child(1)")[6:8] == ["half[N=7]", "half[N=10]"]
    browser.type("#kernels input", "SPILL sm_80")
    assert (browser.texts(registers), browser.texts("#kernels .tally")) == (
        ["32"],
        ["1 of 10 rows"],
    )
    browser.type("#jobs input", "cached")
    assert len(browser.texts("#jobs tbody tr")) == 3


def many_jobs(count=5000, workers=32):
    chance, free, log = random.Random(1), [0.0] * workers, [events.Start("large", count)]
    for number in range(count):
        lane, seconds = free.index(min(free)), chance.uniform(0.2, 1.5)
        creator = number // 500 * 500
        pch = {"pch": "created" if number == creator else "used", "pch_creator": creator}
        pch["pch_heap_bytes"] = 200_000_000 + creator * 50_000
        log.append(job(number, seconds, worker=f"local:{lane}", start=free[lane], **pch))
        free[lane] += seconds
    images = [[Image("sm_80", {"k": Resources(n % 255, 0, 0, n)})] for n in range(count)]
    entries = [Entry("m", {"N": f"{n}"}, "", "", 4096, {}, images[n]) for n in range(count)]
    return [*log, summary(seconds=max(free))], Index(1, "large", {}, entries)


@pytest.mark.slow
def test_five_thousand_jobs_are_all_there_to_zoom_sort_and_filter(tmp_path, browser):
    reports.write(Options(report=str(tmp_path / "large.html")), *many_jobs())
    browser.open(tmp_path / "large.html")
    assert (len(browser.texts(".bar")), len(browser.texts(".lane"))) == (5000, 32)
    assert browser.value("document.documentElement.scrollWidth <= innerWidth")
    assert not any(browser.texts(".bar"))
    browser.mouse("#zoom")
    assert any(browser.texts(".bar"))
    browser.mouse("#kernels th:nth-child(7)")
    shared = "#kernels td:nth-child(7)"
    assert browser.texts(shared) == [f"{n:,}" for n in range(4999, 4799, -1)]
    browser.mouse("#kernels .more")
    assert len(browser.texts(shared)) == 800
    browser.type("#kernels input", "n=1234]")
    assert browser.texts(shared) == ["1,234"]


@pytest.mark.slow
def test_names_and_diagnostics_stay_text_in_html_and_xml(tmp_path, browser):
    error = events.Diagnostic("error", AWKWARD, AWKWARD, 3, AWKWARD, AWKWARD, AWKWARD, job=0)
    failed = job(0, status="failed", module=AWKWARD, worker=AWKWARD)
    log = [events.Start(AWKWARD, 1), error, failed, summary(ok=False)]
    entry = Entry(AWKWARD, {}, "", "", 1, {}, [Image("sm_80", {AWKWARD: Resources(1, 0, 0, 0)})])
    options = Options(report=str(tmp_path / "r.html"), junit=str(tmp_path / "r.xml"))
    reports.write(options, log, Index(1, AWKWARD, {}, [entry]))
    text = f"{AWKWARD}\n{AWKWARD}\nhint: {AWKWARD}"

    browser.open(tmp_path / "r.html")
    assert browser.texts("h1, #workers div, #kernels td.name") == [AWKWARD] * 4
    assert (browser.texts(".message pre"), browser.texts("img")) == ([text], [])
    (failure,) = cases(tmp_path / "r.xml")[f"compile {AWKWARD}[N=0]"]
    assert (failure.get("message"), failure.text) == (AWKWARD, f"{AWKWARD}:3: error: {text}")


@pytest.mark.slow
def test_a_failed_build_is_reported_in_every_form(project, browser):
    project.write("src/a,b.cu", '\n#if N == 2\n#error a < b & "c" | 100%\n#endif\n' + storing("N"))
    project.manifest('[modules.m]\nsources = "src/*.cu"\narchs = "80 90"\nmatrix.N = [1, 2]')
    env = {"GITHUB_ACTIONS": "true", "GITHUB_WORKSPACE": str(project.root.parent)}
    run = project.build("--keep-going", "--report=r.html", "--junit=r.xml", status=1, env=env)

    stop, resume, line = [each for each in run.stderr.splitlines() if each.startswith("::")]
    assert resume == f"::{stop.removeprefix('::stop-commands::')}::"
    assert run.stderr.index(stop) < run.stderr.index("error: ") < run.stderr.index(resume + "\n")
    assert line.startswith("::error file=project/src/a%2Cb.cu,line=3,title=batchjit%3A m::")
    assert 'a < b & "c" | 100%25%0A' in line
    root = ElementTree.parse(project.root / "r.xml").getroot()
    assert (root.get("tests"), root.get("failures"), root.get("errors")) == ("5", "2", "0")
    (failure,) = cases(project.root / "r.xml")["compile m[N=2] sm_90 (src/a,b.cu)"]
    assert re.match(r'src/a,b.cu:3: error: .*a < b & "c" \| 100%', failure.text)
    browser.open(project.root / "r.html")
    assert (browser.texts("#state"), len(browser.texts(".bar.failed"))) == (["failed"], 2)
    (message,) = browser.texts(".message")
    assert "m[N=2] sm_80" in message


@pytest.mark.slow
@pytest.mark.parametrize(
    ("extra", "flags", "status", "state", "name", "child"),
    [
        ("limits.file_bytes = 1", [], 1, "failed", "fatbin m", "failure"),
        ("supports.gpus = 75", [], 1, "failed", "check m", "failure"),
        ("unknown = 1", [], 2, "failed", "build", "failure"),
        ("", ["--dry-run"], 0, "dry run", "fatbin m", "skipped"),
        ("", ["--shard", "1/1"], 0, "passed", "compile m compute_80 (k.cu)", None),
    ],
)
def test_builds_that_publish_nothing(project, browser, extra, flags, status, state, name, child):
    project.write("k.cu", storing(1))
    project.manifest(f'[modules.m]\nsources = "k.cu"\n{extra}')
    project.build("--report=r.html", "--junit=r.xml", *flags, status=status)
    assert next((each.tag for each in cases(project.root / "r.xml")[name]), None) == child
    browser.open(project.root / "r.html")
    assert browser.texts("#state") == [state]
    assert len(browser.texts(".message.error")) == bool(status)


def test_a_restart_voids_what_came_before_and_an_interruption_is_no_pass(tmp_path):
    void = [events.Diagnostic("error", "stale", module="m", job=0), job(0, status="failed")]
    log = [events.Start("test", 2), *void, events.Restart("k.cu"), job(0), summary(ok=False)]
    reports.write(Options(junit=str(tmp_path / "r.xml")), log, None)
    found = {name: [each.tag for each in case] for name, case in cases(tmp_path / "r.xml").items()}
    assert found == {"compile m[N=0]": [], "build": ["error"]}


def test_the_critical_path_follows_pchs_and_passes_through_cache_hits():
    log = [
        job(0, 2.0, pch="created", pch_creator=0),
        job(1, 2.5),
        job(2, 1.0, pch="used", pch_creator=0),
        job(3, 0.0, "cached", needs=(1, 2)),
        job(4, 0.1, needs=(3,)),
        job(5, 0.7, pch="used", pch_creator=1),
    ]
    assert [each.id for each in outcome.of([*log, summary()]).critical_path()] == [0, 2, 4]


@given(st.text(st.characters(max_codepoint=0xFFFF) | st.sampled_from("%:,\r\n<&"), min_size=1))
def test_any_text_gives_valid_xml_and_one_annotation(text):
    error = events.Diagnostic("error", text, module=text)
    log = [error, summary(ok=False)]
    assert ElementTree.fromstring(junit.render(outcome.of(log))).get("failures") == "1"
    (line,) = github.annotations([[error]])
    title, message = re.fullmatch(r"::error title=([^:,\r\n]*)::([^\r\n]*)", line).groups()
    assert (unquote(title), unquote(message)) == (f"batchjit: {text}", f"{text}\nin {text}")


def test_annotations_put_errors_first_and_name_only_files_of_the_checkout(tmp_path, monkeypatch):
    (tmp_path / "real").mkdir()
    (tmp_path / "link").symlink_to("real")
    monkeypatch.setenv("GITHUB_WORKSPACE", str(tmp_path / "link"))
    warning = events.Diagnostic("warning", "unused", str(tmp_path / "real/k.cu"), 2)
    error = events.Diagnostic("error", "bad", "/toolkit/cub.cuh", 7)
    lines = list(github.annotations([[warning]] * 100 + [[error]]))
    assert lines[:2] == [
        "::error title=batchjit::/toolkit/cub.cuh:7: bad",
        "::warning file=k.cu,line=2,title=batchjit::unused",
    ]
    assert len(lines) == 11
    remark = events.Diagnostic("remark", "fine")
    lines = github.annotations([[remark], [error], [warning]] * 60)
    kinds = [line.split()[0] for line in lines]
    assert kinds == ["::error"] * 10 + ["::warning"] * 10 + ["::notice"] * 10


def test_junit_has_only_the_attributes_that_jenkins_allows():
    skipped = events.Planned(1, "fatbin", "m", {}, None, None, ())
    root = ElementTree.fromstring(junit.render(outcome.of([job(0), skipped, summary()])))
    assert root.attrib.keys() == {"name", "time", "tests", "failures", "errors"}
    assert [suite.attrib.keys() - root.attrib.keys() for suite in root] == [{"skipped"}]
    assert (root.get("tests"), root[0].get("skipped")) == ("2", "1")


def test_every_notice_reaches_the_report(project):
    project.manifest("[modules.k]\ncode = 'template <class T> __global__ void t(T*) {}'")
    project.build("--report", "r.html", "--cache-dir", project.write("a file", "") / "cache")
    page = (project.root / "r.html").read_text()
    assert "k holds no kernel" in page
    assert "cannot write to the cache" in page
