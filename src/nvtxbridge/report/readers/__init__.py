"""A reader per input format. It only decodes: for each process of a file it gives a Trace or, where the file has
totals and no timeline, a summary. formats.py lists the readers."""
