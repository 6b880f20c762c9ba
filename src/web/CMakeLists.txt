# Upstream's install has a CMake package. Debian's has a pkg-config file, with the flags that it was built with.
find_package(httplib CONFIG QUIET)
if(TARGET httplib::httplib)
  set(http_library httplib::httplib)
else()
  find_package(PkgConfig REQUIRED)
  pkg_check_modules(httplib REQUIRED IMPORTED_TARGET cpp-httplib)
  set(http_library PkgConfig::httplib)
endif()

# The page is compiled in as it stands, so that `planner` is one file and needs no network.
file(GLOB page_files CONFIGURE_DEPENDS page/*.html page/*.css page/*.js page/*.svg)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${page_files})
set(entries "")
foreach(file IN LISTS page_files)
  get_filename_component(name ${file} NAME)
  file(READ ${file} text)
  string(APPEND entries "{\"${name}\", R\"page(${text})page\"},\n")
endforeach()
file(CONFIGURE OUTPUT page_files.inc CONTENT "@entries@" @ONLY)

plumbline_layer(web USES gguf_fit LINKS ${http_library} Threads::Threads)
target_include_directories(plumbline_web PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
