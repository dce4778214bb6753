"""The built-in connectors. Each imports only nvtxbridge's public names and its own framework."""
