import warp as wp
from warp import launch


@wp.kernel
def square(values: wp.array(dtype=float), squares: wp.array(dtype=float)):
    squares[wp.tid()] = values[wp.tid()] ** 2.0


@wp.kernel
def bump(values: wp.array(dtype=float)):
    values[wp.tid()] += 1.0


@wp.kernel
def tiled(values: wp.array(dtype=float)):
    row, lane = wp.tid()
    values[row] += float(lane)


values, squares = wp.ones(4, requires_grad=True), wp.zeros(4, requires_grad=True)
recorded = wp.launch(bump, 4, [values], record_cmd=True)
recorded.launch(), recorded.launch()
launch(kernel=bump, dim=4, inputs=[values])
wp.launch_tiled(tiled, dim=[4], inputs=[values], block_dim=1)
with wp.Tape() as tape:
    wp.launch(square, 4, [values], [squares])
squares.grad.fill_(1.0)
tape.backward()
wp.copy(squares, values.grad)
print("gradient", squares.numpy())
