"""Makes a fixture of an nsys export: `scrub.py EXPORT.sqlite FIXTURE.sqlite`.

An export holds the run's environment, command lines and the machine's processes. Only the tables named here
are copied, with only the strings that they use. Call sites lose their folders.

Given a gzipped trace of PyTorch's profiler, it drops the Python functions, whose names hold paths."""

import gzip
import json
import re
import sqlite3
import sys

PREFIXES = (
    "NVTX_EVENTS",
    "CUPTI_ACTIVITY_KIND_",
    "ANALYSIS_DETAILS",
    "CUDA_GRAPH_",
    "MPI_",
    "DIAGNOSTIC_EVENT",
    "GENERIC_EVENT",
    "ENUM_CUDA_MEMCPY_OPER",
    "TARGET_INFO_SESSION_START",
)
STRING_COLUMNS = ("textId", "nameId", "fieldNameId", "shortName", "demangledName", "mangledName")


def scrub_trace(trace, fixture):
    with gzip.open(trace) as opened:
        document = json.load(opened)
    document["traceEvents"] = [
        event
        for event in document["traceEvents"]
        if event.get("cat") != "python_function" or event["name"].startswith("nn.Module")
    ]
    with gzip.open(fixture, "wt") as opened:
        json.dump({key: value for key, value in document.items() if key not in ("traceName", "host_name")}, opened)


def scrub_export(export, fixture):
    database = sqlite3.connect(fixture)
    database.execute("ATTACH ? AS export", [export])
    used = []
    for table, definition in database.execute(
        "SELECT name, sql FROM export.sqlite_master WHERE type = 'table'"
    ).fetchall():
        if table.startswith(PREFIXES) or table in ("StringIds", "META_DATA_EXPORT"):
            database.execute(definition)
        if table.startswith(PREFIXES):
            database.execute(f"INSERT INTO {table} SELECT * FROM export.{table}")
            columns = [column[1] for column in database.execute(f"PRAGMA table_info({table})")]
            used += [f"SELECT {column} FROM {table}" for column in columns if column in STRING_COLUMNS]
    if ("DIAGNOSTIC_EVENT",) in database.execute("SELECT name FROM main.sqlite_master"):
        # Warnings stay, once each. Other messages name files, and only their times are of use.
        database.execute("UPDATE DIAGNOSTIC_EVENT SET text = '' WHERE severity NOT IN (2, 3)")
        database.execute(
            "DELETE FROM DIAGNOSTIC_EVENT WHERE rowid NOT IN "
            "(SELECT min(rowid) FROM DIAGNOSTIC_EVENT GROUP BY text, globalPid, timestamp < 0)"
        )
    if ("NVTX_EVENTS",) in database.execute("SELECT name FROM main.sqlite_master"):
        database.create_function("scrubbed", 1, lambda text: text and re.sub("\x1f/[^\x1e\x1f]*/", "\x1f", text))
        database.execute("UPDATE NVTX_EVENTS SET text = scrubbed(text) WHERE eventType = 33")
    wanted = f"id IN ({' UNION '.join(used)}) OR value LIKE 'nvtxbridge.%'"
    database.execute(f"INSERT INTO StringIds SELECT * FROM export.StringIds WHERE {wanted}")
    database.execute("INSERT INTO META_DATA_EXPORT SELECT * FROM export.META_DATA_EXPORT WHERE name LIKE '%VERSION%'")
    database.commit()
    database.execute("VACUUM")


if __name__ == "__main__":
    (scrub_trace if sys.argv[1].endswith(".gz") else scrub_export)(*sys.argv[1:])
