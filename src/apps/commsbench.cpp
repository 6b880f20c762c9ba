#include "collectives/command/commsbench.hpp"

int main(int argc, char** argv) {
  return plumbline::run_benchmark(plumbline::commsbench(), {argv + 1, argv + argc});
}
