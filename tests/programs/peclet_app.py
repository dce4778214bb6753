"""A real Kokkos program with regions, scans and, on a GPU, CUDA graphs."""

import sys

import numpy as np
from peclet import dem

simulation = dem.Simulation(capacity=8000)
simulation.initialize_shape("sphere", 0.5)
simulation.set_global_scale(0.01)
simulation.set_domain(extent=(0.2, 0.2, 0.4), origin=(0, 0, 0), periodic=(True, True, False))
simulation.add_plane(point=(0, 0, 0), normal=(0, 0, 1))
simulation.set_positions((np.random.default_rng(1).random((2000, 3)) * [0.2, 0.2, 0.4]).astype(np.float32))
simulation.set_gravity((0, 0, -9.81))
simulation.set_solver_iterations(pos=10, vel=8)
simulation.set_dt(1e-4)
simulation.step(int(sys.argv[1]) if len(sys.argv) > 1 else 2)
print("particles:", simulation.num_particles)
