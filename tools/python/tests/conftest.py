import os

from hypothesis import HealthCheck, settings

# Compiling pydata/sparse for each type would take longer than all other tests.
os.environ.setdefault("NUMBA_DISABLE_JIT", "1")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("GOALC_CASES", "60")),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
