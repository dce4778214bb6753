"""The connector for toylib. Every Python under a launcher imports this, so toylib is imported only in attach."""

import nvtxbridge


@nvtxbridge.hookimpl
def nvtxbridge_connectors() -> list[nvtxbridge.Connector]:
    return [nvtxbridge.Connector(name="toylib", modules=("toylib",), attach=attach)]


def attach(bridge: nvtxbridge.Bridge) -> None:
    import toylib

    bridge.wrap(toylib.Kernel, "__call__", name=lambda kernel: kernel.symbol)
    bridge.wrap(toylib, "upload", kind="copy")

    def count(size: int) -> None:
        bridge.counter("toylib bytes", size)

    toylib.allocation_hooks.append(count)
    bridge.on_uninstall(lambda: toylib.allocation_hooks.remove(count))


@nvtxbridge.hookimpl
def nvtxbridge_rename(name: str, framework: str) -> str | None:
    return name.removeprefix("toy_") if framework == "toylib" else None
