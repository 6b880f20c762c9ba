find_package(Boost REQUIRED CONFIG COMPONENTS program_options)
find_package(ICU REQUIRED COMPONENTS uc)
# The CMake packages of its releases share no target or variable, and it is only headers.
find_path(RAPIDJSON_INCLUDE_DIR rapidjson/reader.h REQUIRED)

plumbline_layer(core LINKS Boost::program_options ICU::uc ${CMAKE_DL_LIBS})
target_include_directories(plumbline_core SYSTEM PRIVATE ${RAPIDJSON_INCLUDE_DIR})
target_link_libraries(plumbline_core PUBLIC fmt::fmt nlohmann_json::nlohmann_json)
set_source_files_properties(cli/program.cpp PROPERTIES COMPILE_DEFINITIONS PLUMBLINE_VERSION="${PROJECT_VERSION}")
