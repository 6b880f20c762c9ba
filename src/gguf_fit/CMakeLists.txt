plumbline_layer(gguf_fit USES planner LINKS ${CMAKE_DL_LIBS})
