"""The server's arithmetic."""

from collections.abc import Mapping

import numpy as np

Arrays = dict[str, np.ndarray]


def weighted_sum(updates: Mapping[str, Arrays], sizes: Mapping[str, int]) -> Arrays:
    """The sum of each site's update times its share of `sizes`. Each array keeps its shape and type.

    With the sizes of the sites that answered, this is their weighted mean. With the sizes of all enrolled
    sites it is the change of SCAFFOLD's mean variate, to which an absent site adds nothing.
    """
    total = sum(sizes.values())
    # A fixed order makes the sum the same whichever site answers first.
    sites = sorted(updates)
    result = {}
    for name, first in updates[sites[0]].items():
        mean = sum(updates[site][name].astype(np.float64) * (sizes[site] / total) for site in sites)
        result[name] = np.asarray(np.rint(mean) if first.dtype.kind in "iub" else mean).astype(first.dtype)
    return result
