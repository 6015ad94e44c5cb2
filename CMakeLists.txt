cmake_minimum_required(VERSION 3.18)
project(nnkit VERSION 0.1.0 LANGUAGES C)

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_compile_options(-ffp-contract=off -Wall -Wextra -Wshadow -Wno-missing-field-initializers)
add_compile_definitions(_DEFAULT_SOURCE)
include_directories(csrc csrc/include)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS csrc/*.c)
list(FILTER sources EXCLUDE REGEX "csrc/(bindings|tools)/")
add_library(nnkit STATIC ${sources})
target_link_libraries(nnkit PUBLIC m pthread)
