# The catalogue is compiled in, so that `planner` is one file that can be copied to a login node.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS devices.json)
file(READ devices.json devices_json)
file(CONFIGURE OUTPUT devices_json.inc CONTENT "R\"json(@devices_json@)json\"\n" @ONLY)

plumbline_layer(hardware USES core)
target_include_directories(plumbline_hardware PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
