cmake_minimum_required(VERSION 3.18)
project(nnkit_examples LANGUAGES C)

find_package(nnkit REQUIRED)

add_executable(run run.c)
target_link_libraries(run PRIVATE nnkit::runtime)

if(TARGET nnkit::nnkit)
  add_executable(compile compile.c)
  target_link_libraries(compile PRIVATE nnkit::nnkit)
endif()
