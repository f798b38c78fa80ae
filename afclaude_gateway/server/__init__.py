"""The HTTP interface that clients call."""
