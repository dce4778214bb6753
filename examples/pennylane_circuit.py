"""A real Kokkos program that knows nothing of nvtxbridge: a circuit on PennyLane's lightning.kokkos."""

import pennylane as qml

WIRES = 16
LAYERS = 5


def circuit() -> object:
    for wire in range(WIRES):
        qml.Hadamard(wire)
    for layer in range(LAYERS):
        for wire in range(WIRES):
            qml.RX(0.1 * (layer + 1), wire)
        for wire in range(WIRES - 1):
            qml.CNOT([wire, wire + 1])
        qml.IsingXX(0.3, [0, WIRES - 1])
    return qml.probs([0, 1])


probabilities = qml.QNode(circuit, qml.device("lightning.kokkos", wires=WIRES))()
print("probabilities:", " ".join(f"{probability:.4f}" for probability in probabilities))
