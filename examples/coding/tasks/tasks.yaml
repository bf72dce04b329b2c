- name: durations
  request: >-
    Our job runner treats the timeout "1h30m" as one hour, and accepts nonsense such as "5 minutes".
    Fix `parse` in durations.py: it should add up all the parts, and raise ValueError for anything else.
  follow_up: >-
    Now add `render(seconds)`, its inverse: 5400 gives "1h30m", parts that are zero are left out, and 0 gives "0s".
  tests: 5

- name: stock
  request: >-
    When an order fails because one item is short, the items before it stay reserved.
    Make `place` in shop/orders.py all or nothing. An order may list the same item on several lines.
  follow_up: >-
    Now add `cancel(stock, lines)` beside it, which gives an order's items back.
  tests: 4

- name: slugs
  request: >-
    The page "Crème brûlée" is published as /cr-me-br-l-e. Make `slugify` keep accented letters, without their accents.
  follow_up: >-
    Pages whose titles give the same slug overwrite each other in `build`. Keep the first one's address,
    and give the later ones -2, -3 and so on, skipping any address that is already taken.
  tests: 4
