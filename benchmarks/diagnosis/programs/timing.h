// The timer of timing.py, for Kokkos.
#pragma once
#include <Kokkos_Core.hpp>
#include <cstdio>
#include <cstdlib>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

template <class Step> void timed(int steps, Step step) {
    constexpr int warm_up = 3, longest_turn_s = 30;
    const char *path = std::getenv("DIAGNOSIS_LOCK");
    const int lock = path ? open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600) : -1;
    if (path) {
        if (flock(lock, LOCK_EX))
            Kokkos::abort("cannot lock DIAGNOSIS_LOCK");
        alarm(longest_turn_s);
    }
    Kokkos::Timer timer;
    for (int number = 0; number < warm_up + steps; number++) {
        if (number == warm_up) {
            Kokkos::fence();
            timer.reset();
        }
        step(number);
    }
    Kokkos::fence();
    std::printf("ms per step: %.4f\n", 1000 * timer.seconds() / steps);
    if (path) {
        alarm(0);
        close(lock);
    }
}
