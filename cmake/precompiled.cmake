option(PLUMBLINE_PRECOMPILED_HEADERS "Parse the common library headers once" ON)

# plumbline_precompile(NAME HEADERS <header>... LINKS target... [OPTIONS flag...])
#
# Makes the headers ready for targets with the same flags. scripts/tidy-changed leaves them out, and so still
# finds a missing include.
function(plumbline_precompile name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "HEADERS;LINKS;OPTIONS")
  if(NOT PLUMBLINE_PRECOMPILED_HEADERS OR NOT CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    return()
  endif()
  file(CONFIGURE OUTPUT ${name}.cpp CONTENT "")
  add_library(${name} OBJECT EXCLUDE_FROM_ALL ${CMAKE_CURRENT_BINARY_DIR}/${name}.cpp)
  target_compile_options(${name} PRIVATE ${arg_OPTIONS})
  target_link_libraries(${name} PRIVATE fmt::fmt ${arg_LINKS})
  # With nlohmann/json here, every file would instantiate its templates, which costs all that is saved.
  target_precompile_headers(${name} PRIVATE
    <algorithm> <array> <chrono> <cmath> <filesystem> <functional> <map> <memory> <numeric> <optional> <set>
    <span> <string> <variant> <vector> <fmt/core.h> ${arg_HEADERS})
endfunction()

function(plumbline_use_precompiled target name)
  if(TARGET ${name})
    target_precompile_headers(${target} REUSE_FROM ${name})
    # A site's libraries may bring other flags. The compiler then reads the headers as usual.
    target_compile_options(${target} PRIVATE -Wno-error=invalid-pch)
  endif()
endfunction()
