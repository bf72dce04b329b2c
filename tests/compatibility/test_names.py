from tests.compatibility import names


def test_no_released_name_flag_or_field_has_gone(project):
    released, present = set(names.RELEASED.read_text().splitlines()), names.listing(project)

    assert sorted(released - present) == []
