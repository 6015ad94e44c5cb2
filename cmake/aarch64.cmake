# Cross-compiles for 64-bit Arm Linux, such as a Raspberry Pi. On Debian it needs
# gcc-aarch64-linux-gnu and libc6-dev-arm64-cross. The result runs on any Armv8 core, and uses the
# dot-product instructions where there are any.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)

find_program(CMAKE_C_COMPILER aarch64-linux-gnu-gcc REQUIRED)
set(CMAKE_EXE_LINKER_FLAGS_INIT -static)  # a static program needs no matching libc

set(CMAKE_CROSSCOMPILING_EMULATOR qemu-aarch64)
