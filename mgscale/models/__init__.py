"""The tile encoder, the graph networks and the saved model."""
