"""Generated code whose lines a connector maps to their origins."""

from support import as_json, cli, python


def test_mapped_lines_stand_for_their_origins():
    python("""
        import nvtxbridge
        from nvtxbridge import Origin

        class Connector:
            @nvtxbridge.hookimpl
            def nvtxbridge_connectors(self):
                return [nvtxbridge.Connector("mine", "os", attach)]

        def attach(own):
            global bridge
            bridge = own

        def generated():
            bridge.end(bridge.begin("fused"))
            bridge.end(bridge.begin("gradient"))
            bridge.end(bridge.begin("unmapped"))

        nvtxbridge.register(Connector())
        nvtxbridge.install(output="out")
        generated()
        first = generated.__code__.co_firstlineno
        frames = [(nvtxbridge.__file__, 1, "framework"), ("/m/model.py", 7, "forward"), ("/m/model.py", 20, "net")]
        bridge.map_lines(generated.__code__, {
            first + 1: Origin(frames, ["Net.block.norm", "Net.block.up"], fused=[("/m/model.py", 8, "forward")]),
            first + 2: Origin(frames, ["Net.block.up"], is_backward=True),
        })
        generated(), generated()
    """)
    rows = {(row["name"], row["count"]): row for row in as_json("out", "--by", "line")["ranges"]}
    fused = rows["fused", 2]
    assert (fused["file"], fused["line"], fused["callers"][0]["line"], fused["fused"][0]["line"]) == (
        "/m/model.py",
        7,
        20,
        8,
    )
    assert rows["fused", 1]["function"] == "generated" and rows["unmapped", 2]["function"] == "<module>"
    assert fused["modules"] == ["Net.block.norm", "Net.block.up"]
    assert {row["module"] for row in as_json("out", "--by", "module")["ranges"] if row.get("modules")} == {
        "Net.block",
        "Net.block.up",
    }
    shown = [line.split("  ")[0] for line in cli("report", "out", "--by", "module").stdout.splitlines()]
    assert {"Net", "Net.block", "Net.block.up", "Net.block.(norm + up)"} <= set(shown)
