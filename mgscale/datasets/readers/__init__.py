"""One adapter for each public data set. Each has a `NAME`, `recognises(listing)` and `read(listing, sources)`."""
