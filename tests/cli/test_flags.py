"""What --help offers, and what is said to a flag that a command does not take."""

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


def test_help_names_variables_and_offers_no_refused_flag(project):
    text = project.run("verify", "--help").stdout
    assert "$BATCHJIT_ARCHS" in text and "--dry-run" not in text and "--shard" not in text
