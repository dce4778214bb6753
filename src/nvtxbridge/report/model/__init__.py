"""What readers make of a process, and the report that adds processes up."""
