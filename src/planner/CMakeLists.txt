plumbline_layer(planner USES acceptance LINKS ${CMAKE_DL_LIBS})
