cmake_minimum_required(VERSION 3.18)
file(STRINGS pyproject.toml version_line REGEX "^version = ")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version_line}")
project(nvtxbridge VERSION ${version} LANGUAGES NONE)

option(NVTXBRIDGE_WERROR "Treat warnings as errors" OFF)
option(NVTXBRIDGE_TESTS "Build the C programs of the tests and the benchmarks" OFF)

# Finding Nsight and reading reports need no native code, so the Python package installs without it.
if(SKBUILD)
  include(cmake/PythonConstants.cmake)
  install(DIRECTORY include DESTINATION nvtxbridge)
  include(CheckLanguage)
  check_language(C)
  if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux" OR NOT CMAKE_C_COMPILER)
    message(WARNING "libnvtxbridge.so needs Linux and a C compiler: installing the pure Python part alone")
    return()
  endif()
endif()

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
enable_language(C)
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(warnings -Wall -Wextra -Wshadow $<$<BOOL:${NVTXBRIDGE_WERROR}>:-Werror>)

find_package(Threads REQUIRED)
include(cmake/Dependencies.cmake)

file(GLOB sources CONFIGURE_DEPENDS c/*.c c/base/*.c c/names/*.c c/sinks/*/*.c c/core/*.c c/core/*/*.c
  c/hosts/*.c c/hosts/*/*.c)
list(FILTER sources EXCLUDE REGEX "/c/hosts/(cpython|torch)/") # extension modules of their own
add_library(nvtxbridge SHARED ${sources})
target_include_directories(nvtxbridge PUBLIC c PRIVATE include)
target_include_directories(nvtxbridge SYSTEM PRIVATE ${NVTX_INCLUDE_DIR})
target_compile_definitions(nvtxbridge PRIVATE _GNU_SOURCE NVTXBRIDGE_VERSION="${PROJECT_VERSION}")
target_compile_options(nvtxbridge PRIVATE ${warnings} -Wpedantic -Wconversion -Wmissing-prototypes -fno-plt)
target_link_libraries(nvtxbridge PRIVATE ${SUPCXX_LIBRARY} Threads::Threads ${CMAKE_DL_LIBS})
# nodelete: threads and exit handlers call into the library after a host has closed it.
# Bsymbolic: a second copy in the process must not call into the first.
# static-libgcc: its unwinder finds call sites, and the library is to need nothing but libc.
target_link_options(nvtxbridge PRIVATE -static-libgcc
  LINKER:--version-script=${PROJECT_SOURCE_DIR}/c/exports.map LINKER:-z,nodelete LINKER:-Bsymbolic)

if(SKBUILD)
  # In a folder of its own, which `nvtxbridge env` puts on the loader's path.
  install(TARGETS nvtxbridge DESTINATION nvtxbridge/lib)
  include(cmake/PythonModules.cmake)
  include(cmake/Privacy.cmake)
else()
  include(GNUInstallDirs)
  install(TARGETS nvtxbridge)
  install(DIRECTORY include/ TYPE INCLUDE)
endif()

if(NVTXBRIDGE_TESTS)
  add_subdirectory(tests/native)
endif()
