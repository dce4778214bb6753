import os
import re
import shutil
import sys
import threading
import time
from pathlib import Path

import pytest

import nvtxbridge
from support import CLI, EXAMPLES, as_json, cli, complaints, counts, python, row, run, script, tree


def test_importing_is_light():
    loaded = python("import sys, nvtxbridge; nvtxbridge.install(); print(*sys.modules)").stdout.split()
    assert not {"numpy", "rich", "argparse", "nvtx", "numba", "cupy", "triton", "dpctl", "shtab"} & set(loaded)


def test_a_launcher_loads_nothing_that_a_script_could_have_beside_it():
    show = [sys.executable, "-c", "import sys, nvtxbridge; print(*sys.modules)"]  # an editable install adds its own
    added = set(cli("record", *show).stdout.split()) - set(run(*show).stdout.split())
    ours = {name for name in added if name.startswith("nvtxbridge")}
    assert "nvtxbridge._install" in ours and not [name for name in ours if re.search(r"_native|connectors\.", name)]
    others = {name.partition(".")[0] for name in added - ours} - set(sys.builtin_module_names)
    assert others <= {"__future__", "importlib", "sitecustomize", "warnings"}


def test_the_public_names_load_at_their_first_use():
    program = """
        import sys, nvtxbridge
        assert "nvtxbridge._native" not in sys.modules and "region" in dir(nvtxbridge) and not hasattr(nvtxbridge, "x")
        from nvtxbridge import *
        assert profile is nvtxbridge.profile and "__getattr__" not in vars(nvtxbridge)
    """
    python(program)


def test_under_a_launcher_kokkos_counts_as_attached_and_uninstall_mutes_it():
    program = """
        import ctypes, os, sys, nvtxbridge
        kokkos = ctypes.CDLL(os.environ["KOKKOS_TOOLS_LIBS"])
        kokkos.kokkosp_init_library(0, 0, 0, None)
        kokkos.kokkosp_profile_event(b"before")
        assert "kokkos" in nvtxbridge.install() if sys.argv[1:] else True
        nvtxbridge.uninstall()
        kokkos.kokkosp_profile_event(b"after")
    """
    cli("record", "-o", "out", "sh", "-c", f"python {script(program)} && python app.py install")
    assert [(entry["name"], entry["count"]) for entry in as_json("out")["ranges"]] == [("before", 2)]


def test_connectors_use_only_public_names():
    import nvtxbridge.connectors

    sources = [file.read_text() for file in Path(nvtxbridge.connectors.__file__).parent.rglob("*.py")]
    assert len(sources) >= 6
    for source in sources:
        assert set(re.findall(r"\bnvtxbridge\.(\w+)", source)) <= {*nvtxbridge.__all__, "connectors"}
        assert not re.search(r"from nvtxbridge(?!\.connectors)|bridge\._", source)


def test_mistakes_in_the_call_name_what_is_known(plug):
    name = plug(lambda bridge: pytest.fail("attached"))
    with pytest.raises(ValueError, match=r"'cuppy'.*cupy, dpctl, dpnp, .*kokkos, numba, .*toy, triton"):
        nvtxbridge.install(name, "cuppy")
    with pytest.raises(TypeError, match=r"'snyc'.*sync"):
        nvtxbridge.install(name, snyc=True)


def test_a_missing_framework_and_a_failing_connector_do_not_stop_the_others(plug, capsys):
    original = os.getcwd

    def fail_halfway(bridge):
        bridge.wrap(os, "getcwd")
        raise RuntimeError("half way")

    names = plug(print, ("not_a_module",), "absent"), plug(fail_halfway, name="broken"), plug(id, name="good")
    assert nvtxbridge.install(*names) == ("good",) and os.getcwd is original
    absent, broken = complaints(capsys.readouterr().err)
    assert "not_a_module is not installed" in absent and "RuntimeError: half way" in broken


@pytest.mark.parametrize(("name", "source"), [("cupy", "__version__ = '9.6'"), ("triton", "__version__ = '2.1'")])
def test_an_unsupported_version_says_so(name, source):
    script(source, f"{name}.py")
    done = python(f"import nvtxbridge; print(nvtxbridge.install('{name}'))")
    assert done.stdout == "()\n" and "is not supported" in done.stderr


def test_installing_twice_changes_nothing(plug):
    attached = []
    name = plug(attached.append)
    nvtxbridge.install(name), nvtxbridge.install(name), nvtxbridge.install(), nvtxbridge.install()
    assert len(attached) == 1


def test_without_a_name_connectors_wait_for_their_import(plug, monkeypatch, tmp_path):
    for name in ("frame_one", "frame_two", "frame_part"):
        script("done = True", f"{name}.py")
    monkeypatch.syspath_prepend(tmp_path)
    finders, environment, seen = list(sys.meta_path), dict(os.environ), []

    def attach(bridge):
        seen.append(sys.modules["frame_one"].done)
        bridge.when_imported("frame_part", lambda module: seen.append(module.__name__))

    plug(attach, ("frame_one",), "one")
    nvtxbridge.install()
    plug(lambda bridge: seen.append("two"), ("frame_two",), "two")
    assert seen == []
    import frame_one
    import frame_part  # noqa: F401

    assert seen == [True, "frame_part"] and type(frame_one.__loader__).__name__ == "SourceFileLoader"
    nvtxbridge.uninstall()
    import frame_two  # noqa: F401

    assert (len(seen), sys.meta_path, dict(os.environ)) == (2, finders, environment)


def test_settings_apply_and_are_taken_back(bridge, capfd):
    def launch(*labels):
        for label in labels:
            bridge.end(bridge.begin(label))

    nvtxbridge.install(
        "toy", output=Path("out"), every=2, events=["kernel"], include=re.compile("^a"), names="nonsense"
    )
    launch("a", "a", "a", "a", "b")
    nvtxbridge.mark("left out")
    nvtxbridge.uninstall()
    assert [(found["name"], found["count"]) for found in as_json("out")["ranges"]] == [("a", 2)]
    with nvtxbridge.profile() as block:
        nvtxbridge.mark("back")
    assert counts(block.report) == {"back": 1} and len(complaints(capfd.readouterr().err)) == 1


def test_begin_end_and_counter(bridge):
    with nvtxbridge.profile() as block:
        section = bridge.begin("phase", "section")
        outer = bridge.begin("7Advance", "region")
        bridge.begin("left open \udc80", "copy")
        bridge.end(section), bridge.end(outer), bridge.end(outer), bridge.end(0), bridge.end(section)
        bridge.counter("residual", 0.5), bridge.counter("residual", -2)
    assert tree(block.report) == {"phase": 1, "Advance": 1, "Advance > left open \\udc80": 1}
    assert block.report.counters == {"residual": (2, -2, 0.5)}


def test_the_rename_hook_runs_once_per_label(plug, capsys):
    asked = []

    def rename(name, label, kind):
        asked.append((name, label, kind))
        return {"Advance": "step"}.get(name) if name != "bad" else 1 / 0

    handed = []
    nvtxbridge.install(plug(handed.append, nvtxbridge_rename=rename))
    with nvtxbridge.profile() as block:
        for label in ("7Advance", "kept", "bad") * 3:
            nvtxbridge.install("toy")
            handed[0].end(handed[0].begin(label))
    assert asked == [("Advance", "7Advance", "kernel"), ("kept", "kept", "kernel"), ("bad", "bad", "kernel")]
    assert counts(block.report) == {"step": 3, "kept": 3, "bad": 3} and row(block.report, "step").full_name == "Advance"
    assert len(complaints(capsys.readouterr().err)) == 1


@pytest.fixture(scope="module")
def plugin_site(tmp_path_factory):
    import shutil

    site = tmp_path_factory.mktemp("site")
    source = shutil.copytree(EXAMPLES / "connector_plugin", tmp_path_factory.mktemp("source") / "plugin")
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--target", site, source)
    return site


APP = """
    import multiprocessing, subprocess, sys
    import toylib

    def work(name):
        toylib.Kernel(name)(toylib.upload([1.0, 2.0]))

    if __name__ == "__main__":
        work("toy_parent")
        for method in ("fork", "spawn"):
            child = multiprocessing.get_context(method).Process(target=work, args=[method])
            child.start()
            child.join()
        subprocess.run([sys.executable, "-c", "import toylib; toylib.Kernel('subprocess')([])"], check=True)
        print(sys.modules["sitecustomize"].mine)
"""


def test_an_installed_plugin_attaches_to_an_unchanged_script_and_its_children(plugin_site, tmp_path):
    (tmp_path / "own").mkdir()
    script("mine = 'my sitecustomize ran'", "own/sitecustomize.py")
    done = cli(
        "record", "-o", "out", sys.executable, script(APP), env={"PYTHONPATH": f"{plugin_site}:{tmp_path / 'own'}"}
    )
    report = as_json("out")
    assert done.stdout == "my sitecustomize ran\n" and len(list(Path("out").glob("*.nvtxrec"))) == 4
    found = {entry["name"]: entry["count"] for entry in report["ranges"]}
    assert found == {"parent": 1, "fork": 1, "spawn": 1, "subprocess": 1, "toylib.upload": 3}
    assert report["counters"] == [{"name": "toylib bytes", "samples": 3, "min": 16, "max": 16}]


def plugin_source(name):
    return f"""
        import nvtxbridge
        class Plugin:
            @staticmethod
            @nvtxbridge.hookimpl
            def nvtxbridge_connectors():
                return [nvtxbridge.Connector("{name}", (), id)]
    """


def test_entry_points_are_found_where_importlib_metadata_finds_them(tmp_path):
    places = {
        "wheel": "first/wheel-1.dist-info",
        "hidden": "second/wheel-2.dist-info",
        "develop": "second/develop.egg-info",
        "egg": "egg-1-py3.egg/EGG-INFO",
        "zipped": "packed/zipped-1.dist-info",
    }
    for name, folder in places.items():
        Path(folder).mkdir(parents=True)
        project = "wheel" if name == "hidden" else name
        script(f"Name: {project}\nVersion: 1", f"{folder}/{'METADATA' if 'dist-info' in folder else 'PKG-INFO'}")
        groups = f"[a]\r\nb = c\r\n\r\n[nvtxbridge]\r\n# x = y\r\n{name} = plug_{name} : Plugin [extra]\r\n[z]\r\nb = c"
        script(groups, f"{folder}/entry_points.txt")
        script(plugin_source(name), f"{Path(folder).parent}/plug_{name}.py")
    shutil.make_archive("packed", "zip", "packed")
    program = """
        import importlib.metadata, nvtxbridge
        print(*sorted({*nvtxbridge.install()} - {"kokkos"}))
        print(*sorted(entry.name for entry in importlib.metadata.entry_points(group="nvtxbridge")))
    """
    done = python(program, env={"PYTHONPATH": "first:second:egg-1-py3.egg:packed.zip:absent"})
    assert (done.stdout, done.stderr) == ("develop egg wheel zipped\n" * 2, "")


def test_a_broken_plugin_is_skipped(tmp_path):
    (tmp_path / "bad-1.dist-info").mkdir()
    script("Name: bad\nVersion: 1", "bad-1.dist-info/METADATA")
    script("[nvtxbridge]\nbad = no_such_module", "bad-1.dist-info/entry_points.txt")
    done = python("import nvtxbridge; print(nvtxbridge.install('kokkos'))")
    assert done.stdout == "('kokkos',)\n" and len(complaints(done.stderr)) == 1


def test_a_python_without_nvtxbridge_is_unharmed():
    run(sys.executable, "-m", "venv", "--without-pip", "bare")
    show = ["bare/bin/python", "-c", "import sys; print(sys.path)"]
    done = run(*CLI, "record", *show)
    assert (
        done.stdout == run(*show).stdout
        and "nothing was recorded" in done.stderr
        and len(done.stderr.splitlines()) == 1
    )


def test_an_error_in_the_users_sitecustomize_is_reported_as_without_a_launcher():
    Path("own").mkdir()
    script("import os, sys\ndel os, sys\nimport no_such_module", "own/sitecustomize.py")
    show = [sys.executable, "-c", "import sys; print('nvtxbridge._install' in sys.modules)"]
    alone, launched = run(*show, env={"PYTHONPATH": "own"}), cli("record", *show, env={"PYTHONPATH": "own"})
    assert "no_such_module" in alone.stderr and launched.stderr.startswith(alone.stderr) and launched.stdout == "True\n"


@pytest.mark.parametrize("program", ["project/__main__.py", "project", "project.zip"])
def test_a_scripts_own_module_still_hides_the_standard_one(program, plugin_site):
    Path("project").mkdir()
    script("mine = True", "project/calendar.py")
    script("import calendar; print(calendar.mine)", "project/__main__.py")
    shutil.make_archive("project", "zip", "project")
    assert cli("record", sys.executable, program, env={"PYTHONPATH": plugin_site}).stdout == "True\n"


def test_parts_that_two_threads_attach_at_once_are_undone(bridge, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    inside, first_done, undone = threading.Semaphore(0), threading.Event(), []
    script("", "first_part.py"), script("", "second_part.py")
    second = threading.Thread(target=__import__, args=["second_part"])

    def attach_first(module):
        second.start()
        inside.acquire()
        bridge.on_uninstall(lambda: undone.append("first"))

    def attach_second(module):
        inside.release()
        first_done.wait()
        bridge.on_uninstall(lambda: undone.append("second"))

    bridge.when_imported("first_part", attach_first)
    bridge.when_imported("second_part", attach_second)
    bridge.on_uninstall(lambda: undone.append("earlier"))
    __import__("first_part")
    first_done.set()
    second.join()
    nvtxbridge.uninstall()
    assert sorted(undone) == ["earlier", "first", "second"]


RENAMING = """
    import signal, sys, nvtxbridge

    class Plugin:
        @nvtxbridge.hookimpl
        def nvtxbridge_rename(self, name):
            if name == "interrupted":
                signal.raise_signal(signal.SIGTERM)
            return name.upper()

    nvtxbridge.register(Plugin())
    nvtxbridge.install("kokkos", output="out")
"""


@pytest.mark.parametrize(("action", "status"), [("sys.exit(3)", 3), ("1 / 0", 1)])
def test_a_signal_handlers_exception_gets_past_a_rename_hook(action, status):
    program = f"""{RENAMING}
    signal.signal(signal.SIGTERM, lambda *_: {action})
    nvtxbridge.mark("interrupted")
    for _ in range(10**8):
        pass
    """
    assert not complaints(python(program, status=status).stderr)


def test_the_rename_hook_never_runs_without_the_gil():
    program = f"""{RENAMING}
    import ctypes
    from nvtxbridge import _native
    interpreters = __import__("_interpreters" if sys.version_info >= (3, 13) else "_xxsubinterpreters")
    interpreters.destroy(interpreters.create())
    ctypes.CDLL(_native.library_path()).kokkosp_init_library(0, 0, 0, None)
    ctypes.CDLL(_native.library_path()).kokkosp_profile_event(b"without")
    ctypes.PyDLL(_native.library_path()).kokkosp_profile_event(b"with")
    """
    python(program)
    assert {entry["name"] for entry in as_json("out")["ranges"]} == {"without", "WITH"}


def test_a_framework_that_another_thread_is_still_importing(plug, monkeypatch, tmp_path):
    script("import time\ntime.sleep(0.5)\ndone = True", "slow_frame.py")
    monkeypatch.syspath_prepend(tmp_path)
    seen = []
    plug(lambda bridge: seen.append(sys.modules["slow_frame"].done), ("slow_frame",))
    threading.Thread(target=__import__, args=["slow_frame"]).start()
    while "slow_frame" not in sys.modules:
        time.sleep(0.001)
    nvtxbridge.install()
    assert seen == [True]
