"""From a mammogram to labelled, embedded tiles."""
