"""Makes a fixture of an nsys export: `scrub.py EXPORT.sqlite FIXTURE.sqlite`.

An export holds the run's environment, command lines and the machine's processes. Only the tables named here
are copied, with only the strings that they use. Paths lose their folders, and GPUs their serial numbers.

Given a `.nvtxsym` file, it takes the folders out of that too, so that it still matches the export's call sites.
Given a gzipped trace of PyTorch's profiler, it drops the Python functions, whose names hold paths.
Given a report of Nsight Compute, it overwrites the first two folders of each path, and compresses the result."""

import gzip
import json
import os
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
    "GPU_METRICS",
    "ENUM_CUDA_MEMCPY_OPER",
    "ENUM_CUDA_MEM_KIND",
    "PROFILER_OVERHEAD",
    "TARGET_INFO_SESSION_START",
    "TARGET_INFO_GPU",
    "TARGET_INFO_CUDA_DEVICE",
)
STRING_COLUMNS = ("textId", "jsonTextId", "nameId", "fieldNameId", "shortName", "demangledName", "mangledName")
# In a site, in a schedule's JSON, and in other text.
FOLDERS = re.compile(r"(?<=\x1f)/[^\x1e\x1f\n]*/|(?<=\\u001f)/[^\\]*/|(?<![^\s\x1e'\"(=])/[^\s\x1e\x1f'\"]*/")


def without_folders(text):
    return text and FOLDERS.sub("", text)


def scrub_lines(saved, fixture):
    with open(saved) as opened:
        document = json.load(opened)
    for site in document["sites"]:
        site["chain"] = [[os.path.basename(module), *rest] for module, *rest in site["chain"]]
        site["note"] = without_folders(site["note"])
        for frame in (site, *site.get("callers", ())) if "file" in site else ():
            frame["file"] = os.path.basename(frame["file"])
    with open(fixture, "w") as opened:
        json.dump(document, opened)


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


def scrub_study(report, fixture):
    from nvtxbridge._compression import import_zstd

    with open(report, "rb") as opened:
        content = opened.read()
    folders = rb"/(root|home|work|opt|tmp)/[\w.+-]+"  # a line table has its folders apart from its files
    with import_zstd().open(fixture, "wb", level=19) as opened:
        opened.write(re.sub(folders, lambda found: b"/".ljust(len(found[0]), b"x"), content))


def copy_traced(database, tables):
    """The names of processes and threads, but only of those that the profile is about."""
    sources = {"NVTX_EVENTS", "CUPTI_ACTIVITY_KIND_RUNTIME"} & tables.keys()
    traced = " UNION ".join(f"SELECT globalTid >> 24 FROM main.{table}" for table in sources)
    for table, column in (("PROCESSES", "globalPid"), ("ThreadNames", "globalTid")):
        if table in tables:
            database.execute(tables[table])
            database.execute(f"INSERT INTO {table} SELECT * FROM export.{table} WHERE {column} >> 24 IN ({traced})")
    if "PROCESSES" in tables:
        database.execute("UPDATE PROCESSES SET name = without_folders(name)")


def scrub_export(export, fixture):
    database = sqlite3.connect(fixture)
    database.create_function("without_folders", 1, without_folders)
    database.execute("ATTACH ? AS export", [export])
    tables = dict(database.execute("SELECT name, sql FROM export.sqlite_master WHERE type = 'table'"))
    used = ["SELECT nameId FROM main.ThreadNames"] if "ThreadNames" in tables else []
    for table, definition in tables.items():
        if table.startswith(PREFIXES) or table in ("StringIds", "META_DATA_EXPORT", "META_DATA_CAPTURE"):
            database.execute(definition)
        if table.startswith(PREFIXES):
            database.execute(f"INSERT INTO {table} SELECT * FROM export.{table}")
            columns = [column[1] for column in database.execute(f"PRAGMA table_info({table})")]
            used += [f"SELECT {column} FROM {table}" for column in columns if column in STRING_COLUMNS]
            if "uuid" in columns:
                database.execute(f"UPDATE {table} SET uuid = ''")
    copy_traced(database, tables)
    if "GPU_METRICS" in tables:  # only the counters that are read, and only while kernels ran
        database.execute(
            "DELETE FROM GPU_METRICS WHERE timestamp < (SELECT min(start) FROM CUPTI_ACTIVITY_KIND_KERNEL) "
            "OR timestamp > (SELECT max(end) FROM CUPTI_ACTIVITY_KIND_KERNEL) OR metricId NOT IN (SELECT metricId FROM "
            "TARGET_INFO_GPU_METRICS WHERE substr(metricName, 1, 4) IN ('DRAM', 'SM I', 'Tens'))"
        )
    if "DIAGNOSTIC_EVENT" in tables:
        # Warnings stay, once each. Other messages name files, and only their times are of use.
        database.execute("UPDATE DIAGNOSTIC_EVENT SET text = iif(severity IN (2, 3), without_folders(text), '')")
        database.execute(
            "DELETE FROM DIAGNOSTIC_EVENT WHERE rowid NOT IN "
            "(SELECT min(rowid) FROM DIAGNOSTIC_EVENT GROUP BY text, globalPid, timestamp < 0)"
        )
    wanted = f"id IN ({' UNION '.join(used)}) OR value LIKE 'nvtxbridge.%'"
    database.execute(f"INSERT INTO StringIds SELECT * FROM export.StringIds WHERE {wanted}")
    database.execute("UPDATE StringIds SET value = without_folders(value) WHERE instr(value, '/')")
    if "NVTX_EVENTS" in tables:
        database.execute("UPDATE NVTX_EVENTS SET text = without_folders(text) WHERE instr(text, '/')")
    database.execute("INSERT INTO META_DATA_EXPORT SELECT * FROM export.META_DATA_EXPORT WHERE name LIKE '%VERSION%'")
    if "META_DATA_CAPTURE" in tables:
        database.execute(
            "INSERT INTO META_DATA_CAPTURE SELECT * FROM export.META_DATA_CAPTURE "
            "WHERE name IN ('TRACE_AFTER_FORK_BEFORE_EXEC', 'CAPTURE_EVENT_TYPE')"
        )
    database.commit()
    database.execute("VACUUM")


if __name__ == "__main__":
    scrub = {".gz": scrub_trace, ".nvtxsym": scrub_lines, ".ncu-rep": scrub_study}.get(
        os.path.splitext(sys.argv[1])[1], scrub_export
    )
    scrub(*sys.argv[1:])
