"""Running a tool, and the words that messages share."""

import sys

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._base import programs
from ansible_collections.bi100.fleet.plugins.module_utils._base.errors import Failure
from ansible_collections.bi100.fleet.plugins.module_utils._base.text import first_few
from ansible_collections.bi100.fleet.plugins.module_utils._serving.managers import systemd


def test_a_tool_reads_bytes_or_a_file_and_else_nothing(tmp_path):
    (tmp_path / "input").write_bytes(b"from a file")
    with open(tmp_path / "input", "rb") as file:
        assert programs.run(["cat"], timeout=60, stdin=file).stdout == b"from a file"
    assert programs.run(["cat"], timeout=60, stdin=b"given").stdout == b"given"
    assert programs.run(["cat"], timeout=60).stdout == b""


def test_a_tool_of_systemd_that_hangs_fails_the_step():
    with pytest.raises(Failure, match=r"^sleep 600 gave no answer within 0.05 s\.$"):
        systemd.call("sleep", "600", timeout=0.05)


def test_the_journal_is_read_as_lines_of_text():
    printing = r"import os; os.write(1, b'10%\r20%\r\n\xff\n')"
    assert systemd.call(sys.executable, "-c", printing) == "10%\n20%\n\ufffd\n"


@pytest.mark.parametrize(("names", "text"), [("", ""), ("ab", "a, b"), ("abcde", "a, b and 3 more")])
def test_a_long_list_ends_in_a_count(names, text):
    assert first_few(list(names), 2) == text
