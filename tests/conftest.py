import os

from hypothesis import settings

# The tests run side by side on small arrays, where BLAS threads would only fight for the cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile("quick", max_examples=30, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")
