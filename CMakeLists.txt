cmake_minimum_required(VERSION 3.18)
project(nnkit VERSION 0.2.0 LANGUAGES C)

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

option(BUILD_SHARED_LIBS "Build shared libraries rather than static ones" OFF)
option(NNK_THREADS "Run programs on a pool of threads" ON)
option(NNK_COMPILER "Build the full library and the nnk tool, not the runtime alone" ON)
option(NNK_PYTHON "Build the Python module in place, in python/nnkit, for development" OFF)
option(NNK_TESTS "Build tests/c, for ctest" OFF)
option(NNK_FUZZ "Build tests/fuzz, with clang's libFuzzer" OFF)
set(NNK_SANITIZE "" CACHE STRING "Sanitizers to build with: address,undefined or thread")

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release)
endif()
string(REPLACE "-O3" "-O2" CMAKE_C_FLAGS_RELEASE "${CMAKE_C_FLAGS_RELEASE}")  # as the kernels are tuned

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# A fused multiply-add would give other bits on other CPUs. So would gcc 12's vectorizing of two
# doubles that are rounded to float, which drops the rounding.
add_compile_options(-ffp-contract=off -fno-tree-slp-vectorize -fno-math-errno -ffunction-sections
                    -fdata-sections -Wall -Wextra -Wshadow -Wno-missing-field-initializers)
add_compile_definitions(_DEFAULT_SOURCE)
include_directories(csrc csrc/include)

set(system_libraries m)
if(NNK_THREADS)
  list(APPEND system_libraries pthread)
else()
  add_compile_definitions(NNK_NO_THREADS)
endif()
if(NNK_SANITIZE)
  add_compile_options(-fsanitize=${NNK_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${NNK_SANITIZE})
  add_compile_definitions(NNK_SANITIZED)
endif()
if(NNK_FUZZ)
  if(NOT NNK_SANITIZE)
    message(FATAL_ERROR "NNK_FUZZ needs NNK_SANITIZE=address,undefined")
  endif()
  add_compile_options(-fsanitize=fuzzer-no-link -fno-sanitize-coverage=trace-cmp,stack-depth)
  add_link_options(-fsanitize=fuzzer-no-link)
  # Coverage of the inner loops would guide nothing, and would take most of the time.
  file(GLOB inner_loops csrc/kernels/scalar/*.c csrc/kernels/x86/*.c csrc/kernels/arm/*.c)
  set_source_files_properties(${inner_loops} PROPERTIES COMPILE_OPTIONS -fno-sanitize=fuzzer-no-link)
endif()

# Compiles the named folders of csrc once, for every library and test that needs them.
function(nnk_objects name)
  list(TRANSFORM ARGN REPLACE "(.+)" "csrc/\\1/*.c" OUTPUT_VARIABLE patterns)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${patterns})
  add_library(${name} OBJECT ${sources})
endfunction()

# Builds and installs lib<name>, which CMake users know as nnkit::<alias>.
function(nnk_library name alias description)
  add_library(${name} ${ARGN})
  add_library(nnkit::${alias} ALIAS ${name})
  set_target_properties(${name} PROPERTIES EXPORT_NAME ${alias} VERSION ${PROJECT_VERSION}
                                           SOVERSION ${PROJECT_VERSION_MAJOR})
  target_include_directories(${name} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/csrc/include>
                                               $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  target_link_libraries(${name} PRIVATE ${system_libraries})
  target_link_options(${name} PRIVATE LINKER:--gc-sections LINKER:--no-undefined)
  install(TARGETS ${name} EXPORT nnkit)

  list(JOIN system_libraries " -l" system_flags)
  file(RELATIVE_PATH to_headers ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
  configure_file(cmake/nnkit.pc.in ${name}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()

nnk_objects(runtime_objects base kernels target runtime)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL riscv64)
  include(cmake/rvv.cmake)
  # The runtime is to stay under 500 KB. Nothing unwinds through it, and -g still gives a debugger its
  # own tables.
  target_compile_options(runtime_objects PRIVATE -fno-asynchronous-unwind-tables -fno-unwind-tables)
endif()
set(runtime $<TARGET_OBJECTS:runtime_objects> ${rvv_object})
nnk_library(nnkit-runtime runtime "Runs programs compiled by nnkit" ${runtime})
set(objects runtime_objects)

if(NNK_COMPILER)
  nnk_objects(compiler_objects sim ir onnx tflite passes tiling quant compare vendors compiler)
  list(APPEND objects compiler_objects)
  nnk_library(nnkit nnkit "A neural-network compiler, NPU simulator and kernel library"
              ${runtime} $<TARGET_OBJECTS:compiler_objects>)

  file(GLOB tool_sources CONFIGURE_DEPENDS csrc/tools/*.c)
  add_executable(nnk ${tool_sources})
  target_link_libraries(nnk PRIVATE ${objects} ${system_libraries})
  install(TARGETS nnk)
endif()

if(NNK_PYTHON)
  find_package(Python REQUIRED COMPONENTS Interpreter Development.Module NumPy)
  file(GLOB binding_sources CONFIGURE_DEPENDS csrc/bindings/*.c)
  nnk_objects(array_objects arrays)  # nnkit.ops, which is in neither C library
  Python_add_library(_core MODULE WITH_SOABI ${binding_sources})
  target_compile_definitions(_core PRIVATE Py_LIMITED_API=0x030A0000)  # as in setup.py
  target_link_libraries(_core PRIVATE ${objects} array_objects ${system_libraries} Python::NumPy)
  set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_SOURCE_DIR}/python/nnkit)
endif()

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/nnkit)
install(DIRECTORY csrc/include/ TYPE INCLUDE)
install(EXPORT nnkit NAMESPACE nnkit:: FILE nnkitConfig.cmake DESTINATION ${package_dir})
write_basic_package_version_file(nnkitConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/nnkitConfigVersion.cmake DESTINATION ${package_dir})

if(NNK_TESTS)
  enable_testing()
  file(GLOB test_sources CONFIGURE_DEPENDS tests/c/test_*.c)
  foreach(source ${test_sources})
    get_filename_component(test ${source} NAME_WE)
    add_executable(${test} ${source})
    target_compile_definitions(${test} PRIVATE NNK_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
    target_compile_options(${test} PRIVATE -UNDEBUG)
    target_link_libraries(${test} PRIVATE ${objects} ${system_libraries})
    add_test(NAME ${test} COMMAND ${test})
  endforeach()
  add_executable(run_program tests/c/run_program.c)  # for .ci/cross and benchmarks/instructions.py
  target_link_libraries(run_program PRIVATE runtime_objects ${system_libraries})
  add_executable(false_vectors EXCLUDE_FROM_ALL tests/c/run_program.c tests/c/false_vectors.c)
  target_link_libraries(false_vectors PRIVATE runtime_objects ${system_libraries} -Wl,--wrap=getauxval)
endif()

if(NNK_FUZZ)
  foreach(fuzzer fuzz_onnx fuzz_tflite fuzz_program)
    add_executable(${fuzzer} tests/fuzz/${fuzzer}.c tests/fuzz/harness.c tests/fuzz/model.c)
    target_link_libraries(${fuzzer} PRIVATE ${objects} ${system_libraries} -fsanitize=fuzzer)
  endforeach()
endif()
