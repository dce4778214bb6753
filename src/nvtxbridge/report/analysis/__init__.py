"""What is worked out from a report, or from two."""
