// Launches through the wrappers of own_wrappers.h, beside launches that must keep their own lines.
#include "own_wrappers.h"

using Field = Kokkos::View<double *>;

struct Solver {
    Field u;

    template <int Direction> void flux() {
        Field v = u;
        par_for( // site: flux
            "flux", v.extent(0), KOKKOS_LAMBDA(int i) {
                for (int k = 0; k < 1 + 20 * Direction; k++)
                    v(i) = 0.5 * v(i) + 1;
            });
    }
};

struct Scale {
    Field u;
    KOKKOS_FUNCTION void operator()(int i) const {
        u(i) *= 0.5;
    }
};

void numbered(Field u, const std::string &stem) {
    for (int field = 0; field < 8; field++)
        Kokkos::parallel_for(stem + std::to_string(field), 16, Scale{u}); // site: numbered
}

void cycle(Field u, int level) {
    Kokkos::parallel_for("smooth " + std::to_string(level), 16, Scale{u}); // site: smooth
    if (level < 4)
        cycle(u, level + 1);
    Kokkos::fence();
}

void step(Solver &solver) {
    Field u = solver.u;
    push_region("fluxes"); // site: fluxes
    solver.flux<0>();      // site: first flux
    solver.flux<1>();
    solver.flux<2>();
    pop_region();
    push_region("update");                                             // site: update
    par_for("scale", u.extent(0), Scale{u});                           // site: scale
    par_for("edges", 4, 4, KOKKOS_LAMBDA(int i, int j) { u(i) = j; }); // site: edges
    pop_region();
    push_region("checks");                                                            // site: checks
    par_sum("norm", u.extent(0), KOKKOS_LAMBDA(int i, double &sum) { sum += u(i); }); // site: norm
    numbered(u, "left ");
    numbered(u, "right ");
    numbered(u, "top ");
    cycle(u, 0);
    pop_region();
}

int main(int argc, char **argv) {
    Kokkos::ScopeGuard kokkos(argc, argv);
    Solver solver{Field("u", argc > 1 ? std::stoi(argv[1]) : 1 << 14)};
    for (int i = 0; i < 12; i++)
        step(solver); // site: step
}
