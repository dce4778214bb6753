"""Debug information as clusters have it: split, moved to other files, compressed, and with disguised paths."""

import os
import random
import re
import shutil
import time
from pathlib import Path

import pytest

from nvtxbridge.report import load
from nvtxbridge.report.symbols import debug_info
from nvtxbridge.report.symbols.dwarf.elf import Elf
from support import by_line, cli, marked_lines, need_program, run
from support.sites import SOURCE, assert_three_lambdas

VARIABLE = "NVTXBRIDGE_DEBUG_PATH"
TEXT = "field(i) *= 2;"
# It is linked first, so that the other unit's tables do not begin at offset 0.
FIRST_UNIT = """
#include <vector>
int sum(const std::vector<int> &all) { std::vector<int> copy = all; copy.push_back(3); return copy.size(); }
"""


@pytest.fixture(autouse=True)
def _nothing_of_the_users(monkeypatch):
    monkeypatch.setenv("HOME", str(Path("home").absolute()))
    for name in (VARIABLE, "XDG_CACHE_HOME", "DEBUGINFOD_CACHE_PATH"):
        monkeypatch.delenv(name, raising=False)


def build(*flags, compiler="g++"):
    """Makes project/build/app from project/src."""
    if not Path("/usr/include/trilinos/Kokkos_Core.hpp").exists():
        pytest.skip("libtrilinos-kokkos-dev is not installed")
    sources, folder = Path("project/src").absolute(), Path("project/build").absolute()
    sources.mkdir(parents=True), folder.mkdir()
    files = [sources / "first.cpp", Path(shutil.copy(SOURCE, sources))]
    files[0].write_text(FIRST_UNIT)
    options = [need_program(compiler), "-std=c++14", "-O2", "-g", "-I/usr/include/trilinos", *flags]
    run(*options, "-c", *files, cwd=folder)
    run(*options, "first.o", f"{SOURCE.stem}.o", "-o", "app", "-ltrilinos_kokkoscore", cwd=folder)
    return folder / "app"


@pytest.fixture(scope="module")
def _plain(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("plain"))
        return build("-Wl,--build-id")


@pytest.fixture
def app(_plain):
    Path("install/bin").mkdir(parents=True)
    return Path(shutil.copy(_plain, "install/bin")).absolute()


def record(program, **options):
    shutil.rmtree("out", ignore_errors=True)
    forget()
    cli("record", "-o", "out", "--events", "all", program, **options)
    return "out"


def forget():
    for saved in Path().rglob("*.nvtxsym"):
        saved.unlink()


def notes():
    return " ".join(load("out").notes)


def page():
    return cli("report", "out", "--format", "html").stdout


def split_off(app, to, *options):
    Path(to).parent.mkdir(parents=True, exist_ok=True)
    run(need_program("objcopy"), "--only-keep-debug", app, to)
    run("objcopy", "--strip-all", *options, app)


def chains(app, offsets):
    answers = debug_info.look_up(str(app), Elf.open(str(app)).build_id, offsets, time.time_ns(), lambda site: False)
    return [[site[:2] for site in answers[offset].frames] for offset in offsets]


def chains_of_all_calls(app):
    listing = run(need_program("objdump"), "-d", "-j", ".text", "--no-show-raw-insn", app).stdout
    calls = [int(address, 16) for address in re.findall(r"^ *(\w+):\s+(?:call|bl)\s", listing, re.M)]
    return chains(app, [call + 1 - Elf.open(str(app)).load_address for call in calls])


@pytest.mark.parametrize(
    ("compiler", "flags"),
    [
        ("g++", "-gdwarf-5"),
        ("g++", "-gdwarf-4 -no-pie -gz"),
        ("clang++", "-gdwarf-5 -no-pie"),
        ("clang++", "-gdwarf-4 -ffunction-sections -Wl,--gc-sections"),
    ],
)
def test_split_units(compiler, flags):
    """The `symbolic` package reads the program that is not split, so two readers must agree."""
    expected = chains_of_all_calls(build(*flags.split(), compiler=compiler))
    shutil.rmtree("project")
    app = build("-gsplit-dwarf", *flags.split(), compiler=compiler)
    assert_three_lambdas(record(app))
    assert TEXT in page() and not notes()
    assert chains_of_all_calls(app) == expected and len(expected) > 100 and max(map(len, expected)) > 5

    own = app.with_name(f"{SOURCE.stem}.dwo")
    for dwo in app.parent.glob("*.dwo"):
        run("objcopy", "--decompress-debug-sections", dwo)
    run(need_program("dwp" if "-gdwarf-4" in flags else "llvm-dwp"), "-o", "app.dwp", own.with_stem("first"), own)
    own.unlink()
    assert by_line(record(app), "sweep") == {0: 17} and load("out")["sweep"].site.function == "cfd::step"
    assert f"need {own}, but that is not here" in notes() and " -g" not in notes()
    shutil.copy(own.with_stem("first"), own)
    forget()
    assert "from another build" in notes()

    record(app)
    shutil.move("app.dwp", app.parent)
    assert_three_lambdas("out")


def test_a_build_folder_that_has_moved_and_files_that_are_damaged(monkeypatch):
    app = build("-gsplit-dwarf")
    app = Path(shutil.move("project", "elsewhere")).absolute() / "build/app"
    assert_three_lambdas(record(app))
    assert load("out")["sweep"].site.file == str(Path("elsewhere/src", SOURCE.name).absolute())

    app = Path(shutil.move(app, Path().absolute()))
    assert "is not here" in " ".join(load(record(app)).notes)
    monkeypatch.setenv(VARIABLE, "nothing:elsewhere/build:elsewhere")
    assert_three_lambdas("out")
    assert TEXT in page()

    dwo = Path(f"elsewhere/build/{SOURCE.stem}.dwo")
    whole, chance = dwo.read_bytes(), random.Random(0)
    offsets = [int(line.split()[0], 16) + 40 for line in run("nm", app).stdout.splitlines() if " T " in line]
    for _ in range(20):
        at = chance.choice([chance.randrange(200), chance.randrange(len(whole)), len(whole) - chance.randrange(600)])
        dwo.write_bytes(chance.choice([whole[:at], whole[:at] + chance.randbytes(16) + whole[at + 16 :]]))
        assert len(chains(app, offsets)) == len(offsets)


@pytest.mark.parametrize("folder", ["install/bin", "install/bin/.debug", "global{own}", "global"])
def test_a_linked_file(app, folder, monkeypatch):
    monkeypatch.setenv(VARIABLE, "global")
    file = Path(folder.format(own=app.parent), "app.debug")
    split_off(app, file, f"--add-gnu-debuglink={file}")
    assert_three_lambdas(record(app))
    assert TEXT in page()


@pytest.mark.parametrize("has_build_id", [True, False])
def test_a_linked_file_of_another_build_is_refused(app, has_build_id):
    build_id = bytes.fromhex(Elf.open(str(app)).build_id)
    if not has_build_id:
        run(need_program("objcopy"), "--remove-section", ".note.gnu.build-id", app)
    split_off(app, "app.debug", "--add-gnu-debuglink=app.debug")
    assert by_line(record(app), "sweep") == {0: 17}
    assert "need app.debug, but that is not here" in notes() and " -g" not in notes()
    forget()
    app.with_suffix(".debug").write_bytes(Path("app.debug").read_bytes().replace(build_id, build_id[::-1]) + b"\0")
    assert by_line("out", "sweep") == {0: 17} and "from another build" in notes()
    shutil.copy("app.debug", app.parent)
    assert_three_lambdas("out")


@pytest.mark.parametrize(
    "place",
    [
        "chosen/.build-id/{0}/{1}.debug",
        "install/lib/debug/.build-id/{0}/{1}.debug",
        "home/.debug/.build-id/{0}/{1}/debug",
        "home/.cache/debuginfod_client/{0}{1}/debuginfo",
    ],
)
def test_a_build_id_folder_also_serves_a_binary_that_is_gone(app, place, monkeypatch):
    build_id = Elf.open(str(app)).build_id
    split_off(app, "app.debug")
    assert by_line(record(app), "sweep") == {0: 17} and VARIABLE in notes() and " -g" not in notes()
    monkeypatch.setenv(VARIABLE, "chosen")
    os.renames("app.debug", place.format(build_id[:2], build_id[2:]))
    assert_three_lambdas("out")
    shutil.copy(need_program("true"), app)
    assert_three_lambdas("out")
    app.unlink()
    assert_three_lambdas("out")


@pytest.mark.parametrize("method", ["zlib", "zlib-gnu", "zstd"])
def test_compressed_sections(app, method):
    whole = Elf.open(str(shutil.copy(app, "whole"))).section(".debug_info")
    if run(need_program("objcopy"), f"--compress-debug-sections={method}", app, status=None).returncode:
        pytest.skip(f"objcopy lacks {method}")
    assert app.stat().st_size < Path("whole").stat().st_size and Elf.open(str(app)).section(".debug_info") == whole
    assert_three_lambdas(record(app))


@pytest.mark.parametrize(
    ("compiler", "flags"),
    [
        ("g++", "-ffile-prefix-map={}/project=."),
        ("g++", "-fdebug-prefix-map={}/project=/nowhere/app-1.0 -gdwarf-4 -g1"),
        ("g++", "-ffile-prefix-map={}/project/src/= -ffile-prefix-map={}/project/build=. -gsplit-dwarf"),
        ("clang++", "-ffile-prefix-map={}/project=. -gdwarf-5 -g1"),
    ],
)
def test_disguised_paths_lead_to_the_sources_and_to_no_namesake(compiler, flags):
    app = build(*flags.replace("{}", os.getcwd()).split(), compiler=compiler)
    source = Path("project/src", SOURCE.name).absolute()
    for folder in ("src", "project/build", "project/build/src"):
        Path(folder).mkdir(exist_ok=True)
        Path(folder, SOURCE.name).write_text("// another program\n" * 3 + SOURCE.read_text().replace(TEXT, "wrong"))
        os.utime(Path(folder, SOURCE.name), (0, 0))
    assert_three_lambdas(record(app))
    assert load("out")["sweep"].site.file == str(source) and TEXT in page()

    source.unlink()
    assert_three_lambdas(record(app))
    assert "field(i)" not in page()
    assert not Path(load("out")["sweep"].site.file).is_relative_to(Path.cwd())


def test_a_checksum_tells_the_version_that_was_compiled():
    text = "int f(int);\nint main(int count, char **words) { return f(count) + 1; }\nint f(int x) { return x; }\n"
    Path("build").mkdir()
    Path("main.c").write_text(text)
    Path("build/main.c").write_text(text.replace("+ 1", "+ 2"))
    run(
        need_program("clang"), "-gdwarf-5", "-no-pie", f"-ffile-prefix-map={os.getcwd()}=.", "main.c", "-o", "build/app"
    )
    app = str(Path("build/app").absolute())
    offset = int(re.search(r"(\w+) T main", run("nm", app).stdout)[1], 16) + 1 - Elf.open(app).load_address
    (answer,) = debug_info.look_up(app, Elf.open(app).build_id, [offset], time.time_ns(), lambda site: True).values()
    assert answer.frames == [(str(Path("main.c").absolute()), 2, "main")]


def test_two_versions_of_a_source_that_both_fit_show_no_text():
    app = build(f"-ffile-prefix-map={os.getcwd()}/project=.")
    older = app.with_name(SOURCE.name)
    older.write_text(SOURCE.read_text().replace(TEXT, "field(i) *= 7;"))
    os.utime(older, (0, 0))
    assert_three_lambdas(record(app))
    assert "field(i) *=" not in page()


@pytest.mark.parametrize("launcher", ["record", "nsys"])
def test_a_file_that_is_newer_than_its_binary_shows_no_text(launcher, request):
    if launcher == "nsys":
        request.getfixturevalue("nsys")
    app, source = build(), Path("project/src", SOURCE.name)
    os.utime(app, (time.time() - 20,) * 2)
    profile = {"record": "out", "nsys": "out.nsys-rep"}[launcher]

    def shows_text():
        assert by_line(profile, "sweep")[marked_lines(SOURCE)["second"]] == 5
        return TEXT in cli("report", profile, "--format", "html").stdout

    os.utime(source, (time.time() - 10,) * 2)
    cli(launcher, "-o", "out", app)
    kept = shutil.move(app, "kept")
    assert not shows_text()
    shutil.move(kept, app)
    forget()
    assert not shows_text()
    os.utime(source, (time.time() - 30,) * 2)
    assert shows_text()
