// Prints "words to keep<tab>label" for kernels of many shapes, in both forms that Kokkos passes: typeid's
// mangled name, and the compiler's own spelling.
#include <cstdio>
#include <map>
#include <string>
#include <typeinfo>
#include <vector>

template <class T> std::string spelled() {
    std::string text = __PRETTY_FUNCTION__;
    text = text.substr(text.find("T = ") + 4);
    return text.substr(0, std::min(text.find(';'), text.rfind(']')));
}

template <class T> void show(const char *words, const T &) {
    std::printf("%s\t%s\n%s\t%s\n", words, typeid(T).name(), words, spelled<T>().c_str());
}

namespace simulation::hydrodynamics::reconstruction {

using Table = std::map<std::string, std::vector<std::vector<double>>>;
template <class... Parts> struct PiecewiseParabolic {};
template <class Body, int Rank> struct Tiled {
    Body body;
};
template <int (*Function)(int), char Letter, bool Flag> struct WithValues {};
template <template <class...> class Container> struct WithTemplate {};
int limiter(int value) {
    return value;
}

namespace {
struct Hidden {};
} // namespace

template <class Real> struct Riemann {
    struct Flux {};

    void solve(const Table &, Real (&)[3]) const & {
        show("solve lambda", [](int, Table &) {});
        auto generic = [](auto &&...) mutable noexcept {};
        show("Tiled solve lambda", Tiled<decltype(generic), 3>{generic});
        struct Local {};
        show("Local", Local{});
    }

    Riemann() {
        show("Riemann lambda", [] {});
    }

    bool operator<(const Riemann &) const {
        show("operator< lambda", [] {});
        return false;
    }
};

inline void nested() {
    [](int) { show("nested lambda", [](long) {}); }(0);
}

void all() {
    double state[3];
    Riemann<double> riemann;
    riemann.solve({}, state);
    (void)(riemann < riemann);
    nested();
    show("PiecewiseParabolic", PiecewiseParabolic<Table, Table *, void (*)(Table)>{});
    show("PiecewiseParabolic", PiecewiseParabolic<Table, Table *, int (Riemann<float>::*)(Table) const>{});
    show("WithValues", WithValues<limiter, 'x', true>{});
    show("WithTemplate vector", WithTemplate<std::vector>{});
    show("Hidden", Hidden{});
    show("Riemann Flux", Riemann<Table>::Flux{});
}

} // namespace simulation::hydrodynamics::reconstruction

int main() {
    simulation::hydrodynamics::reconstruction::all();
}
