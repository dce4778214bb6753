#include <cstdio>
#include <sycl/sycl.hpp>

namespace app {
struct Solver {
    void step(sycl::queue &queue, int *values) const {
        queue.submit( // site: step
            [&](sycl::handler &group) { group.parallel_for(8, [=](sycl::id<1> i) { values[i] += 1; }); });
    }
};
} // namespace app

int main() {
    sycl::queue queue{sycl::property::queue::in_order()};
    int *values = sycl::malloc_shared<int>(8, queue);
    queue.parallel_for<class Clear>(8, [=](sycl::id<1> i) { values[i] = 0; }); // site: clear
    try { // a work-group that no device allows
        queue.parallel_for<class Throws>(sycl::nd_range<1>(1 << 24, 1 << 24), [=](sycl::nd_item<1>) {});
    } catch (const sycl::exception &) {
        std::puts("thrown");
    }
    for (int i = 0; i < 3; i++)
        app::Solver().step(queue, values);
    queue.wait();
    std::printf("%d\n", values[0]);
}
