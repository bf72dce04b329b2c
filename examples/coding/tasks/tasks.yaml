- name: durations
  request: >-
    Our job runner treats the timeout "1h30m" as one hour, and accepts nonsense such as "5 minutes".
    Fix `parse` in durations.py: it should add up all the parts, and raise ValueError for anything else.
  follow_up: >-
    Now add `render(seconds)`, its inverse: 5400 gives "1h30m", parts that are zero are left out, and 0 gives "0s".
  paths: [durations.py]
  tests:
    - test_one_part
    - test_parts_add_up
    - test_nonsense_is_refused
    - test_render
    - test_round_trip

- name: stock
  request: >-
    When an order fails because one item is short, the items before it stay reserved.
    Make `place` in shop/orders.py all or nothing. An order may list the same item on several lines.
  follow_up: >-
    Now add `cancel(stock, lines)` beside it, which gives an order's items back.
  paths: [shop]
  tests:
    - test_an_order_reserves_its_items
    - test_a_short_order_reserves_nothing
    - test_lines_of_one_item_count_together
    - test_cancel

- name: slugs
  request: >-
    The page "Crème brûlée" is published as /cr-me-br-l-e. Make `slugify` keep accented letters, without their accents.
  follow_up: >-
    Pages whose titles give the same slug overwrite each other in `build`. Keep the first one's address,
    and give the later ones -2, -3 and so on, skipping any address that is already taken.
  paths: [blog]
  tests:
    - test_plain_titles_keep_their_address
    - test_accents
    - test_equal_slugs_are_numbered
    - test_a_number_that_is_taken_is_skipped
