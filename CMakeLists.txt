cmake_minimum_required(VERSION 3.22)
project(plumbline VERSION 0.1.0 LANGUAGES C CXX)

option(PLUMBLINE_TESTS "Build the tests" ON)
option(PLUMBLINE_WARNINGS_AS_ERRORS "Fail the build on a compiler warning" OFF)

include(cmake/compiler.cmake)
include(cmake/cuda.cmake)
include(cmake/layers.cmake)

find_package(fmt REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)
find_package(Threads REQUIRED)

# From the bottom up: a folder may depend only on those before it.
set(PLUMBLINE_LAYERS core workload profile formats model acceptance planner web backend harness compute
                     collectives transformer training clusterbench apps)
foreach(layer IN LISTS PLUMBLINE_LAYERS)
  add_subdirectory(src/${layer})
endforeach()

add_subdirectory(benchmarks)

if(PLUMBLINE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
