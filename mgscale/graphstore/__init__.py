"""The sharded store of tile features and edges, and the kernels that build the edges."""
