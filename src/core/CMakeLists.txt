find_package(Boost REQUIRED CONFIG COMPONENTS program_options)
find_package(Iconv REQUIRED)

plumbline_layer(core LINKS Boost::program_options Iconv::Iconv ${CMAKE_DL_LIBS})
target_link_libraries(plumbline_core PUBLIC fmt::fmt nlohmann_json::nlohmann_json)
set_source_files_properties(cli/program.cpp PROPERTIES COMPILE_DEFINITIONS PLUMBLINE_VERSION="${PROJECT_VERSION}")
