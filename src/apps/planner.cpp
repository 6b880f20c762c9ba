#include "core/cli/program.hpp"
#include "planner/commands.hpp"
#include "web/serve_command.hpp"

int main(int argc, char** argv) {
  return plumbline::run_program("planner", [&] {
    return plumbline::run_planner({argv + 1, argv + argc}, {{"serve", plumbline::run_serve}});
  });
}
