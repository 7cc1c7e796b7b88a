"""What the command line says to a flag that it does not take."""

import pytest


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("diff a b --markdwn", "--markdwn; did you mean `--markdown`?\nsee `batchjit diff --help`"),
        ("diff a b --json", "--json\nsee `batchjit diff --help`"),
        ("init --form=x", "--form=x; did you mean `--from`?\nsee `batchjit init --help`"),
        ("--json build", "--json; put flags after `build`\nsee `batchjit build --help`"),
    ],
)
def test_advice_is_about_the_command_in_use(project, line, said):
    stderr = project.run(*line.split(), status=2).stderr
    assert stderr == f"error: unrecognized arguments: {said}\n"
