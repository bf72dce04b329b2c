"""What well-known names are taken to do. A name that is not here is taken to do anything."""


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Arguments of Experiment that count by their value, or not at all.
EXPERIMENT_VALUES = _names(
    "model flags runs evals timeout budget attempt_budget early_exit strict max_concurrency reporters "
    "description"
)

# Methods that change their object.
MUTATORS = _names(
    "add append appendleft clear discard extend insert pop popitem remove reverse setdefault sort update "
    "__setitem__ __setattr__ put put_nowait set set_result seed chdir putenv"
)

# Methods that leave their object as it was.
READERS = _names("copy count format get index items join keys values")

# Functions that change neither their arguments nor anything else.
PURE = _names(
    "abs all any bool dict enumerate float frozenset int isinstance len list max min range repr reversed "
    "round set sorted str sum tuple zip Path TypeVar"
)

# Functions and attributes whose value cannot be changed.
FROZEN = _names(
    "Path abspath bool compile decode dedent dirname float format frozenset getenv int join joinpath len "
    "lower parent parents read read_bytes read_text resolve str strip upper with_name with_suffix __file__ "
    "getLogger field Field"
)

# Functions whose value is a new list, dict or set.
CONTAINERS = _names(
    "Counter OrderedDict defaultdict deque dict list load load_cases loads safe_load set sorted"
)

# Decorators that neither remember results nor register what they decorate.
PLAIN_DECORATORS = _names(
    "abstractmethod agent asynccontextmanager classmethod contextmanager dataclass evaluation final overload "
    "override property setter staticmethod wraps"
)

# Decorators that remember results, and do nothing else.
CACHES = _names("cache cached_property lru_cache")

# Base classes that do not register their subclasses.
PLAIN_BASES = _names("ABC BaseModel Enum Exception Generic NamedTuple Protocol StrEnum TypedDict object")

# Ways to reach a module's names without writing them.
INTROSPECTION = _names("eval exec globals")

# Ways to import a module by its name.
IMPORTS_BY_NAME = _names("__import__ import_module")
