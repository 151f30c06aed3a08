cmake_minimum_required(VERSION 3.14)
project(paddle_ops NONE)
enable_testing()

# As in Paddle: one entry per file, and a label for those that need two cards.
file(GLOB files RELATIVE "${PROJECT_SOURCE_DIR}" "test_*.py")
foreach(file ${files})
  get_filename_component(name ${file} NAME_WE)
  add_test(
    NAME ${name}
    COMMAND python3 -m unittest --verbose ${name}
    WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}")
  set_tests_properties(${name} PROPERTIES TIMEOUT 600)
  if(name MATCHES "^test_collective_")
    set_tests_properties(${name} PROPERTIES LABELS "RUN_TYPE=DIST")
  endif()
endforeach()
