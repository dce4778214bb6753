import cupy
from cuda.core import Device, LaunchConfig, Program, ProgramOptions, launch

SOURCE = """
template <class T> __global__ void bump(T *values) { values[threadIdx.x] += 1; }
extern "C" __global__ void spin() { for (auto start = clock64(); clock64() - start < 100000000;); }
"""
device = Device()
device.set_current()
program = Program(SOURCE, "c++", ProgramOptions(arch=f"sm_{device.arch}"))
code = program.compile("cubin", name_expressions=["bump<float>"])
bump, config, stream = code.get_kernel("bump<float>"), LaunchConfig(grid=1, block=8), device.create_stream()
values = cupy.zeros(8, "f4")
device.sync()
launch(stream, config, code.get_kernel("spin"))
launch(stream, config, bump, values.data.ptr)
builder = device.create_graph_builder().begin_building()
launch(builder, config, bump, values.data.ptr)
builder.end_building().complete().launch(stream)
stream.sync()
print("result:", values.get()[0])
