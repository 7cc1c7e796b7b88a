"""A build's results for other readers: an HTML page, JUnit XML, annotations and Markdown."""

from batchjit.events import Event
from batchjit.options import Options
from batchjit.output import folder as outputs
from batchjit.output.index import Index


def write(options: Options, events: list[Event], index: Index | None) -> None:
    """Write --report and --junit. `events` ends with the summary, however the build ended."""
    from batchjit.reports import junit, outcome, page

    build = outcome.of(events)
    if options.junit:
        outputs.write_file(options.junit, junit.render(build))
    if options.report:
        outputs.write_file(options.report, page.render(build, index))
