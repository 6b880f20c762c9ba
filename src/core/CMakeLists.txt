find_package(Boost REQUIRED CONFIG COMPONENTS program_options)
find_package(Iconv REQUIRED)

plumbline_layer(core
  SOURCES arguments.cpp clock.cpp counts.cpp data_type.cpp files.cpp input_text.cpp json.cpp json_fields.cpp
          json_reader.cpp libraries.cpp manual.cpp options.cpp program.cpp report.cpp statistics.cpp table.cpp
          text.cpp units.cpp file_system.cpp file_uses.cpp output_files.cpp
  LINKS Boost::program_options Iconv::Iconv ${CMAKE_DL_LIBS})
target_link_libraries(plumbline_core PUBLIC fmt::fmt nlohmann_json::nlohmann_json)
set_source_files_properties(program.cpp PROPERTIES COMPILE_DEFINITIONS PLUMBLINE_VERSION="${PROJECT_VERSION}")
