"""One module for each target. None needs atheris.

`check(data)` raises if a property does not hold, `seeds()` gives valid inputs to start from, and `PARSERS`
names the modules whose branches guide the search and whose strings make the dictionary.
"""

import pkgutil

NAMES = [module.name for module in pkgutil.iter_modules(__path__)]
