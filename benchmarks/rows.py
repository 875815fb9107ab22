"""All the rows, and a way to run an entrant in a process of its own."""

from multiprocessing.managers import BaseManager

from benchmarks import families, fitting, gp, kalman, laplace, mixed, mvn, sparse
from benchmarks.harness import Entrant

ROWS = {
    row.name: row
    for module in (gp, fitting, laplace, kalman, mixed, sparse, mvn, families)
    for row in module.ROWS
}


def _enter(name, contender):
    return Entrant(ROWS[name], contender)


class Host(BaseManager):
    """A fresh process, so that contenders share no caches, heap or peak memory."""


Host.register("enter", _enter)
