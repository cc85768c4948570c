"""Whether two tables, each of large groups, give away a small one when one is subtracted from the other.

If a camera took 40 patients, and a clinic that uses no other camera has 38, the tables describe the other 2.
"""

from itertools import combinations

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ocufed.evaluation.estimates import Ints

# The search tries every choice of up to this many blocks, and so is complete for up to seven.
_MOST_BLOCKS = 3


def leave_small_remainder(first: Ints, second: Ints, patient: Ints, min_cell: int) -> bool:
    """Whether some groups of one table lie within some of the other's, with few patients left over.

    `first` and `second` give each image's group in the two tables.
    """
    if not len(patient):
        return False
    left = np.unique(first, return_inverse=True)[1]
    right = np.unique(second, return_inverse=True)[1] + left.max() + 1
    shared: dict[tuple[int, int], set[int]] = {}
    of_group: dict[int, set[int]] = {}
    for a, b, who in zip(left.tolist(), right.tolist(), patient.tolist(), strict=True):
        for patients in (shared.setdefault((a, b), set()), *(of_group.setdefault(g, set()) for g in (a, b))):
            patients.add(who)

    # Two groups that share many patients are on the same side of any small remainder: they form a block.
    ties = np.array([pair for pair in shared if len(shared[pair]) >= min_cell], dtype=int).reshape(-1, 2)
    graph = coo_array((np.ones(len(ties)), tuple(ties.T)), shape=(len(of_group),) * 2)
    count, block = connected_components(graph, directed=False)
    links: list[list[tuple[int, bool, set[int]]]] = [[] for _ in range(count)]
    for (a, b), patients in shared.items():
        if block[a] != block[b]:
            links[block[a]].append((int(block[b]), True, patients))
            links[block[b]].append((int(block[a]), False, patients))

    for size in range(1, min(_MOST_BLOCKS, count // 2) + 1):
        for chosen in combinations(range(count), size):
            cut = [link for one in chosen for link in links[one] if link[0] not in chosen]
            # Where the cut runs one way, one table's groups hold the other's.
            if len({from_first for _, from_first, _ in cut}) == 1:
                remainder = set.union(*(patients for _, _, patients in cut))
                if len(remainder) < min_cell and remainder not in of_group.values():
                    return True
    return False
