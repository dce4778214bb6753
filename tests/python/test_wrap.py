import copy
import functools
import gc
import inspect
import operator
import pickle
import signal
import sys
import threading
import types
import weakref

import pytest

import nvtxbridge
import support
from support import PROGRAMS, complaints, counts, tree


class Kernel:
    def __init__(self, symbol):
        self.symbol = symbol

    def __call__(self, value, *, scale=1):
        """Scales."""
        return value * scale

    def launch(self, work):
        return work()

    @staticmethod
    def helper(value):
        return value

    @classmethod
    def make(cls):
        return cls("made")


class Slotted:
    __slots__ = ("symbol",)

    def __call__(self):
        return self.symbol


def solve(matrix, tolerance=1e-6):
    """Solves."""
    return matrix, tolerance


THIS = sys.modules[__name__]
symbol = operator.attrgetter("symbol")


def test_a_python_class_with_earlier_objects_and_subclasses(bridge):
    class Earlier(Kernel):
        def __call__(self, value):
            return super().__call__(value, scale=2)

    old = Kernel("11SaxpyKernel")
    asked = []
    bridge.wrap(Kernel, "__call__", name=lambda kernel: asked.append(kernel.symbol) or kernel.symbol)
    with nvtxbridge.profile() as run:
        assert [old(2, scale=3), old(1), Earlier("earlier")(4), type("Later", (Kernel,), {})("later")(5)] == [
            6,
            1,
            8,
            5,
        ]
    assert counts(run.report) == {"SaxpyKernel": 2, "earlier": 1, "later": 1}
    assert asked == ["11SaxpyKernel", "earlier", "later"]
    assert {(row.kind, row.framework) for row in run.report.rows} == {("kernel", "toy")}


def test_an_immutable_type_that_has_a_vectorcall(bridge):
    class Earlier(functools.partial):
        pass

    old, before = functools.partial(max, 1), dict(vars(functools.partial))
    bridge.wrap(
        functools.partial, "__call__", name=lambda call: call.func.__name__ if call.func in (max, min) else None
    )
    with nvtxbridge.profile() as run:
        later = type("Later", (functools.partial,), {})(min, 1)
        assert [old(2), old.__call__(3), Earlier(max, 1)(4), later(5), next(map(old, [6]))] == [2, 3, 4, 1, 6]
        with pytest.raises(TypeError, match="immutable"):
            functools.partial.extra = 1
        stale = old.__call__
        nvtxbridge.uninstall()
        assert [old(7), stale(8), later(9)] == [7, 8, 1]
    assert counts(run.report) == {"max": 4, "min": 1}
    assert dict(vars(functools.partial)) == before and functools.partial.__flags__ & 1 << 11


@pytest.mark.parametrize("sort", ["weakly referenced", "slots", "extension"])
def test_no_object_is_kept_alive_and_no_name_outlives_its_object(bridge, sort):
    def make(index):
        if sort == "extension":
            return operator.itemgetter(index)
        made = Kernel(None) if sort == "weakly referenced" else Slotted()
        made.symbol = f"operator.itemgetter({index})"
        return made

    asked = []
    describe = repr if sort == "extension" else symbol
    bridge.wrap(type(make(0)), "__call__", name=lambda called: asked.append(1) or describe(called))
    addresses = set()
    with nvtxbridge.profile() as run:
        for index in range(50):
            called = make(index)
            references = sys.getrefcount(called)
            for _ in range(2):
                called(*[range(50)] * (sort == "extension"), *[1] * (sort == "weakly referenced"))
            assert sys.getrefcount(called) == references
            addresses.add(id(called))
            del called
    assert len(addresses) < 50 and len(asked) == (100 if sort == "slots" else 50)
    assert counts(run.report) == {f"operator.itemgetter({index})": 2 for index in range(50)}


def test_methods_and_functions_look_and_pickle_as_before(bridge):
    before = [inspect.signature(function) for function in (solve, Kernel.launch, Kernel("k").launch, Kernel("k"))]
    for attribute in ("__call__", "launch", "helper", "make"):
        bridge.wrap(Kernel, attribute)
    bridge.wrap(THIS, "solve", name="solve", kind="region")
    kernel = Kernel("k")
    assert [inspect.signature(function) for function in (solve, Kernel.launch, kernel.launch, kernel)] == before
    assert (solve.__name__, solve.__doc__, solve.__module__) == ("solve", "Solves.", __name__)
    assert inspect.isfunction(solve) and "def solve" in inspect.getsource(solve) and weakref.ref(solve)() is solve
    assert pickle.loads(pickle.dumps(solve)) is copy.deepcopy(solve) is copy.copy(solve) is solve
    assert b"nvtxbridge" not in pickle.dumps([solve, kernel.launch, Kernel.helper])
    with nvtxbridge.profile() as run:
        assert pickle.loads(pickle.dumps(kernel.launch))(lambda: solve(1, tolerance=2)) == (1, 2)
        assert (kernel.helper(3), Kernel.make().symbol, Kernel.launch(self=kernel, work=int)) == (3, "made", 0)
    assert tree(run.report) == {"Kernel.launch": 1, "Kernel.launch > solve": 1, "Kernel.helper": 1, "Kernel.make": 1}


def test_what_did_not_bind_still_does_not_and_classes_stay_assignable(bridge):
    class Holder:
        launch = Kernel("k").launch

    class Derived(Slotted):
        __slots__ = ()

    bridge.wrap(Holder, "launch")
    bridge.wrap(Slotted, "__call__", name=symbol)
    slotted = Slotted()
    slotted.symbol = "s"
    with nvtxbridge.profile() as run:
        assert (Holder().launch(int), slotted()) == (0, "s")
        slotted.__class__ = Derived
    assert counts(run.report) == {"Holder.launch": 1, "s": 1}


def test_an_exception_passes_through_without_a_frame_and_closes_the_range(bridge):
    bridge.wrap(Kernel, "launch", name=symbol)
    with nvtxbridge.profile() as run:
        with pytest.raises(ZeroDivisionError) as raised:
            Kernel("fails").launch(lambda: 1 / 0)
        Kernel("next").launch(int)
    assert [entry.name for entry in raised.traceback][1:] == ["launch", "<lambda>"]
    assert tree(run.report) == {"fails": 1, "next": 1}


def test_no_python_frame_runs_per_launch(bridge):
    bridge.wrap(operator.itemgetter, "__call__", name=lambda getter: "get")
    getter, frames = operator.itemgetter(0), []
    with nvtxbridge.profile() as run:
        getter("first")
        sys.setprofile(lambda frame, event, argument: event == "call" and frames.append(frame))
        getter("second")
        sys.setprofile(None)
    assert not frames and counts(run.report)["get"] >= 2


@pytest.mark.parametrize("name", [lambda kernel: 1 / 0, lambda kernel: 5], ids=["raises", "no text"])
def test_a_failing_name_function_does_not_fail_the_call(bridge, capsys, name):
    bridge.wrap(Kernel, "__call__", name=name)
    with nvtxbridge.profile() as run:
        assert [Kernel("a")(1), Kernel("b")(2)] == [1, 2]
    assert counts(run.report) == {"Kernel": 2} and len(complaints(capsys.readouterr().err)) == 1


def test_ctrl_c_inside_a_name_function_is_not_swallowed(bridge):
    def interrupted(kernel):
        raise KeyboardInterrupt

    bridge.wrap(Kernel, "__call__", name=interrupted)
    with nvtxbridge.profile(), pytest.raises(KeyboardInterrupt):
        Kernel("a")(1)


@pytest.mark.parametrize("option", ["name", "wait"])
def test_a_signal_handlers_exception_is_not_swallowed(bridge, option):
    def time_out(*_):
        raise TimeoutError

    nvtxbridge.install("toy", sync=True)
    bridge.wrap(Kernel, "__call__", **{option: lambda *_: signal.raise_signal(signal.SIGUSR1)})
    before = signal.signal(signal.SIGUSR1, time_out)
    try:
        with nvtxbridge.profile(), pytest.raises(TimeoutError):
            Kernel("a")(1)
    finally:
        signal.signal(signal.SIGUSR1, before)


def test_nothing_is_looked_up_while_nothing_listens(bridge):
    bridge.wrap(Kernel, "__call__", name=lambda kernel: pytest.fail("asked for a name"))
    assert Kernel("a")(1) == 1


def test_outermost_gives_one_range_even_when_the_outer_is_filtered(bridge):
    bridge.wrap(Kernel, "launch", name=lambda kernel: kernel.symbol or None, outermost=True)
    bridge.wrap(THIS, "solve", name="solve", unless=str)
    nvtxbridge.install("toy", exclude="hidden")
    with nvtxbridge.profile() as run:
        for outer in ("outer", "hidden", ""):
            Kernel(outer).launch(lambda: Kernel("inner").launch(lambda: (solve(1), solve("skipped"))))
    assert tree(run.report) == {"outer": 1, "outer > solve": 1, "solve": 1, "inner": 1, "inner > solve": 1}


def test_wait_runs_around_the_launch_only_with_sync(bridge):
    order = []
    bridge.wrap(Kernel, "launch", name=symbol, wait=lambda: order.append("wait"))
    with nvtxbridge.profile():
        Kernel("k").launch(lambda: order.append("plain"))
        nvtxbridge.install("toy", sync=True, exclude="hidden")
        Kernel("k").launch(lambda: order.append("synced"))
        Kernel("hidden").launch(lambda: order.append("hidden"))
    assert order == ["plain", "wait", "synced", "wait", "hidden"]


@pytest.mark.parametrize("owner", [Kernel, functools.partial])
def test_uninstall_while_a_call_is_in_flight(bridge, owner):
    inside, released = threading.Event(), threading.Event()
    attribute = "launch" if owner is Kernel else "__call__"
    original = vars(owner)[attribute]
    bridge.wrap(owner, attribute, name="in flight")

    def work():
        inside.set()
        released.wait()

    with nvtxbridge.profile() as run:
        thread = threading.Thread(
            target=lambda: Kernel("k").launch(work) if owner is Kernel else functools.partial(work)()
        )
        thread.start()
        inside.wait()
        nvtxbridge.uninstall()
        gc.collect()
        released.set()
        thread.join()
    assert vars(owner)[attribute] is original and counts(run.report) == {"in flight": 1}


def test_threads(bridge):
    bridge.wrap(Kernel, "launch", name=symbol)

    def work(index):
        for _ in range(500):
            Kernel(f"outer{index}").launch(lambda: Kernel("inner").launch(lambda: threading.Event().wait(0)))

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    with nvtxbridge.profile() as run:
        threads = [threading.Thread(target=work, args=[index]) for index in range(4)]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
    sys.setswitchinterval(interval)
    assert tree(run.report) == {f"outer{index}{inner}": 500 for index in range(4) for inner in ("", " > inner")}


def test_install_cycles_leak_nothing(plug):
    def attach(bridge):
        bridge.wrap(Kernel, "__call__", name=symbol)
        bridge.wrap(operator.itemgetter, "__call__", name=repr)
        bridge.wrap(THIS, "solve")

    def cycle():
        nvtxbridge.install("toy", names="raw")
        kernel(1), getter("a"), solve(1)
        with nvtxbridge.region("r", color="red"):
            nvtxbridge.mark("m")
        nvtxbridge.uninstall()

    plug(attach)
    kernel, getter, watched = Kernel("k"), operator.itemgetter(0), (solve, Kernel.__call__, operator.itemgetter, symbol)
    with nvtxbridge.profile() as run:
        for _ in range(100):
            cycle()
        gc.collect()
        references, blocks = list(map(sys.getrefcount, watched)), sys.getallocatedblocks()
        for _ in range(1000):
            cycle()
        gc.collect()
        assert list(map(sys.getrefcount, watched)) == references and sys.getallocatedblocks() - blocks < 300
    assert counts(run.report)["k"] == counts(run.report)["operator.itemgetter(0)"] == 1100


def test_a_later_patch_by_someone_else_survives_uninstall(bridge):
    module = types.ModuleType("framework")
    module.run = lambda: 0
    bridge.wrap(module, "run")
    wrapper = module.run
    module.run = theirs = lambda: wrapper()
    nvtxbridge.uninstall()
    with nvtxbridge.profile() as run, nvtxbridge.region("alone"):
        assert module.run is theirs and module.run() == 0
    assert counts(run.report) == {"alone": 1}


@pytest.mark.parametrize(
    ("owner", "attribute", "options", "message"),
    [
        (Kernel, "absent", {}, "no method absent"),
        (THIS, "Kernel", {}, "wrap one of its methods"),
        (types.FunctionType, "__call__", {}, "interpreter's own type"),
        (Kernel("k"), "__call__", {}, "wrap the object's class"),
        (Kernel, "launch", {"kind": "kernal"}, "unknown kind"),
        (Kernel, "launch", {"name": 5}, "str or a function"),
        (Kernel, "launch", {"unless": 5}, "type or a function"),
        (Kernel, "launch", {"argument": "wrok"}, "launch has no argument 'wrok'"),
        (Kernel, "launch", {"argument": 1}, "launch has no argument 1"),
        (Kernel, "launch", {"wait_on": -1}, "position, from 0"),
        (Kernel, "launch", {"argument": 0, "per_call": True}, "not both"),
    ],
)
def test_what_cannot_be_wrapped_says_why(bridge, owner, attribute, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        bridge.wrap(owner, attribute, **options)


def launch(grid, kernel=None, *, stream=None):
    return grid


class Queue:
    def __call__(self, grid, kernel=None, *, stream=None):
        return grid


@pytest.mark.parametrize("argument", [1, "kernel"])
@pytest.mark.parametrize("sort", ["function", "method"])
def test_an_argument_names_the_call_however_it_is_passed(bridge, argument, sort):
    asked, first, second = [], Kernel("first"), Kernel("second")
    owner, attribute = (THIS, "launch") if sort == "function" else (Queue, "__call__")
    bridge.wrap(owner, attribute, argument=argument, name=lambda kernel: asked.append(kernel) or kernel.symbol)
    call = launch if sort == "function" else Queue()
    with nvtxbridge.profile() as run:
        assert [call(1, first), call(2, stream=0, kernel=first), call(grid=3, kernel=second), call(4)] == [1, 2, 3, 4]
    assert counts(run.report) == {"first": 2, "second": 1, f"{owner.__name__}.{attribute}": 1}
    assert asked == [first, second]


def test_an_extension_types_call_is_named_by_a_keyword_or_by_all_its_arguments(bridge):
    bridge.wrap(functools.partial, "__call__", argument="kernel", name=symbol, unless=lambda *_, **given: not given)
    bridge.wrap(operator.itemgetter, "__call__", per_call=True, name=lambda getter, text: f"got {text}")
    call, getter = functools.partial(launch, 1), operator.itemgetter(0)
    with nvtxbridge.profile() as run:
        assert [call(kernel=Kernel("k")), call(), getter("ab"), getter("cd")] == [1, 1, "a", "c"]
    assert {"k": 1, "got ab": 1, "got cd": 1}.items() <= counts(run.report).items()
    assert "partial.__call__" not in counts(run.report)


def test_an_argument_that_is_a_plain_value_never_gets_an_earlier_values_name(bridge):
    bridge.wrap(THIS, "launch", argument="grid", name=repr)
    with nvtxbridge.profile() as run:
        for index in range(20):
            launch(index + 0.5), launch((index,)), launch(f"text {index}")
    assert len(counts(run.report)) == 60


@pytest.mark.parametrize(
    ("wait_on", "expected"), [("stream", [7, 7, None, None]), (0, [1, 1, 2, 2]), ("return", [1, 2])]
)
def test_wait_gets_an_argument_or_the_result(bridge, wait_on, expected):
    waits = []
    nvtxbridge.install("toy", sync=True)
    bridge.wrap(THIS, "launch", wait=waits.append, wait_on=wait_on)
    with nvtxbridge.profile():
        launch(1, stream=7), launch(2)
    assert waits == expected


def test_begin_waits_only_for_a_range_that_is_marked(bridge, capsys):
    order = []

    def run_kernel(label, wait=lambda: order.append("wait")):
        handle = bridge.begin(label, wait=wait)
        order.append(label)
        bridge.end(handle)

    with nvtxbridge.profile() as run:
        run_kernel("plain")
        nvtxbridge.install("toy", sync=True, exclude="hidden")
        run_kernel("synced"), run_kernel("hidden"), run_kernel("broken", wait=lambda: 1 / 0)
    assert order == ["plain", "wait", "synced", "wait", "hidden", "broken"]
    assert tree(run.report) == {"plain": 1, "synced": 1, "broken": 1} and len(complaints(capsys.readouterr().err)) == 1


def test_a_guarded_hook_and_a_failing_unless_warn_once_and_pass_on_ctrl_c(bridge, capsys):
    @bridge.guard
    def hook(error=None):
        if error:
            raise error
        return "answer"

    bridge.wrap(THIS, "launch", name="launch", unless=lambda: False)
    with nvtxbridge.profile() as run:
        assert [hook(), hook(KeyError), hook(KeyError), launch(1), launch(2)] == ["answer", None, None, 1, 2]
    with pytest.raises(KeyboardInterrupt):
        hook(KeyboardInterrupt)
    of_hook, of_unless = complaints(capsys.readouterr().err)
    assert "toy connector's hook hook raised KeyError" in of_hook and "unless" in of_unless
    assert counts(run.report) == {"launch": 2}


def test_connectors_share_a_group_by_its_name(bridge, plug):
    bridge.wrap(Kernel, "launch", name=symbol, outermost="other")
    nvtxbridge.install(plug(lambda other: other.wrap(THIS, "solve", name="solve", outermost=True), name="other"))
    with nvtxbridge.profile() as run:
        assert Kernel("outer").launch(lambda: (solve(1), bridge.is_inside("other"), bridge.is_inside("toy")))[1:] == (
            True,
            False,
        )
        solve(1)
    assert tree(run.report) == {"outer": 1, "solve": 1}


def test_threads_share_wrappers_while_objects_die_and_the_connector_comes_and_goes():
    assert support.run(sys.executable, PROGRAMS / "threaded_calls.py").stdout.startswith("ok")


def test_a_connector_states_the_work_of_each_call(bridge):
    bridge.wrap(Kernel, "__call__", name="scale", flops=lambda _, value, scale=1: value * scale or None, bytes=8)
    with nvtxbridge.profile() as block:
        assert [Kernel("k")(3, scale=2), Kernel("k")(4), Kernel("k")(0)] == [6, 4, 0]
        bridge.end(bridge.begin("begun", flops=5, precision="fp64"))
    assert [(row.flops, row.moved_bytes) for row in map(block.report.__getitem__, ("scale", "begun"))] == [
        (10, 24),
        (5, None),
    ]


def test_a_fault_in_a_connectors_count_leaves_the_call_alone(bridge, capfd):
    bridge.wrap(Kernel, "__call__", name="scale", flops=lambda *_: "many")
    with nvtxbridge.profile() as block:
        assert [Kernel("k")(3), Kernel("k")(4)] == [3, 4]
    assert (block.report["scale"].count, block.report["scale"].flops) == (2, None)
    (complaint,) = complaints(capfd.readouterr().err)
    assert "must be numbers" in complaint
