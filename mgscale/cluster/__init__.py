"""Starting a private Ray on this machine, or joining a cluster, and sharing out its devices."""

from mgscale.cluster.capacity import Allocation, allocate, wait_for
from mgscale.cluster.connect import on_demand, session
from mgscale.cluster.private import is_private

__all__ = ["Allocation", "allocate", "is_private", "on_demand", "session", "wait_for"]
