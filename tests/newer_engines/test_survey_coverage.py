"""The survey is complete for the newer engines too."""

from tests.support.survey_coverage import uncovered


def test_the_survey_accounts_for_every_route_and_field_of_the_server(rolled):
    assert uncovered(rolled.openapi) == []
