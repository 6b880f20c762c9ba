plumbline_python_tests()
# Their ranks use every core, and are compared with each other.
set_tests_properties(apps/test_accept.py apps/test_slurm.py PROPERTIES RUN_SERIAL ON)

add_library(three_gpus_nvml SHARED three_gpus_nvml.cpp)
set_target_properties(three_gpus_nvml PROPERTIES OUTPUT_NAME nvidia-ml SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY nvml)
