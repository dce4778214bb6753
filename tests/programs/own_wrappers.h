// An application's own layer over Kokkos, as many codes have one.
#pragma once
#include <Kokkos_Core.hpp>
#include <string>

template <class Body> void par_for(const std::string &name, int n, Body body) {
    Kokkos::parallel_for(name, n, KOKKOS_LAMBDA(int i) { body(i); }); // site: par_for
}

template <class Body> void par_for(const std::string &name, int rows, int columns, Body body) {
    par_for(name, rows * columns, KOKKOS_LAMBDA(int i) { body(i / columns, i % columns); });
}

template <class Body> double par_sum(const std::string &name, int n, Body body) {
    double sum = 0;
    Kokkos::parallel_reduce(name, n, body, sum); // site: par_sum
    return sum;
}

inline __attribute__((noinline)) void push_region(const std::string &name) {
    Kokkos::Profiling::pushRegion(name); // site: push_region
    asm volatile("");                    // keeps the call from becoming a jump
}

inline __attribute__((noinline)) void pop_region() {
    Kokkos::Profiling::popRegion();
    asm volatile("");
}
