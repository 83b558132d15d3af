"""Tables and frames that are spread over the nodes of a Ray cluster. It needs `emberkv[ray]`.

It uses the cluster that `ray.init()` has joined, else a running one, and else starts a local one.
"""

from ._cluster import LostShardError
from ._frames import FederatedFrame, FederatedMatrix
from ._parts import Part
from ._table import ShardedTable

__all__ = ["FederatedFrame", "FederatedMatrix", "LostShardError", "Part", "ShardedTable"]
