add_library(plumbline_backend_gpu STATIC gpu_health.cpp gpu_module.cpp gpu_presence.cpp)
target_link_libraries(plumbline_backend_gpu PUBLIC plumbline_backend PRIVATE ${CMAKE_DL_LIBS})
# The module takes the layers below it from the program that loads it, whichever parts that uses itself.
set(layers $<TARGET_FILE:plumbline_backend>,$<TARGET_FILE:plumbline_workload>)
set(layers ${layers},$<TARGET_FILE:plumbline_hardware>,$<TARGET_FILE:plumbline_core>)
target_link_options(plumbline_backend_gpu INTERFACE -rdynamic LINKER:--whole-archive,${layers},--no-whole-archive)

# The two sides pass C++ objects, so they must have seen the same declarations.
set(declarations ${CMAKE_CXX_COMPILER_ID})
foreach(header backend/communicator backend/device backend/gpu/gpu_module backend/host_group backend/memory_pool
               core/data_type core/error hardware/placement
               workload/operations/collective workload/operations/kernel
               workload/operations/kernel_facts)
  set(path ${PROJECT_SOURCE_DIR}/src/${header}.hpp)
  file(SHA256 ${path} digest)
  string(APPEND declarations ${digest})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
endforeach()
string(SHA256 digest ${declarations})
string(SUBSTRING ${digest} 0 12 digest)
set(PLUMBLINE_BUILD_ID "${PROJECT_VERSION}+${digest}")
set(PLUMBLINE_BUILD_ID ${PLUMBLINE_BUILD_ID} PARENT_SCOPE)
set_source_files_properties(gpu_module.cpp PROPERTIES COMPILE_DEFINITIONS PLUMBLINE_BUILD_ID="${PLUMBLINE_BUILD_ID}")
