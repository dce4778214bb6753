"""A process's events as tables, and the passes over them. tables.py has the former, and passes.py lists the latter."""
