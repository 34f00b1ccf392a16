"""scripts/reference fails where the manual's lists and the code part ways."""

import pytest

from scripts import reference_lists, reference_text
from scripts.reference_lists import Incomplete

ENTRIES = reference_lists.read_entries()
PAGE = "Before.\n<!-- scripts/reference writes the list codes here. -->\n{}<!-- End of the list. -->\nAfter.\n"


@pytest.mark.parametrize(
    ("section", "name"),
    [
        ("codes", "wedged_card"),
        ("outcomes", "compared"),
        ("playbooks", "bundle"),
        ("findings", "drift"),
        ("checks", "survival"),
        ("checks", "soak_errors"),
    ],
)
def test_a_name_of_the_code_needs_an_entry(section, name):
    others = {other: entry for other, entry in ENTRIES[section].items() if other != name}
    with pytest.raises(Incomplete, match=f"Add to `{section}` .*: {name}$"):
        reference_lists.lists(ENTRIES | {section: others})


@pytest.mark.parametrize("section", ["codes", "first_settings"])
def test_an_entry_needs_its_name_in_the_code(section):
    with pytest.raises(Incomplete, match="made_up"):
        reference_lists.lists(ENTRIES | {section: ENTRIES[section] | {"made_up": ""}})


def test_only_the_list_in_a_page_is_written_again():
    assert reference_text.with_lists(PAGE.format("old\n"), {"codes": "new"}) == PAGE.format("\nnew\n\n")


def test_each_list_needs_a_page():
    with pytest.raises(Incomplete, match=r": outcomes$"):
        reference_text.check_each_is_shown([PAGE.format("")], {"codes": "", "outcomes": ""})
