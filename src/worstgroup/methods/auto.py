"""The default method."""

from dataclasses import dataclass

from worstgroup.methods.base import Job, Method, Search
from worstgroup.methods.marla import MARLA


@dataclass(frozen=True)
class Auto(Method):
    """MARLA, with the threshold shift and the untouched model to fall back on."""

    def search(self, job: Job) -> Search:
        return MARLA().search(job)
