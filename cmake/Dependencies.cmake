# NVTX's headers: from the nvidia-nvtx wheel, a CUDA toolkit, or -DNVTX_INCLUDE_DIR.
if(NOT NVTX_INCLUDE_DIR)
  find_package(Python COMPONENTS Interpreter QUIET)
  if(Python_FOUND)
    execute_process(
      COMMAND ${Python_EXECUTABLE} -c
              "import sys; print(';'.join(f'{folder}/nvidia/cu13/include' for folder in sys.path))"
      OUTPUT_VARIABLE wheel_folders OUTPUT_STRIP_TRAILING_WHITESPACE)
  endif()
endif()
find_path(NVTX_INCLUDE_DIR nvtx3/nvToolsExtCounters.h HINTS ${wheel_folders}
  PATHS ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda PATH_SUFFIXES include NO_CMAKE_FIND_ROOT_PATH)
if(NOT NVTX_INCLUDE_DIR)
  message(FATAL_ERROR "The headers of NVTX 3.2 or later were not found. Pass -DNVTX_INCLUDE_DIR=<the folder that "
                      "holds nvtx3/>, from CUDA 13, the nvidia-nvtx wheel or NVIDIA's NVTX repository (c/include).")
endif()

# GCC's demangler. Only that one object is linked, and it needs nothing but libc.
if(NOT SUPCXX_LIBRARY)
  execute_process(COMMAND ${CMAKE_C_COMPILER} -print-file-name=libsupc++.a
    OUTPUT_VARIABLE SUPCXX_LIBRARY OUTPUT_STRIP_TRAILING_WHITESPACE)
endif()
if(NOT EXISTS "${SUPCXX_LIBRARY}")
  message(FATAL_ERROR "libsupc++.a was not found. Install g++ (Debian) or libstdc++-static (Red Hat), "
                      "or pass -DSUPCXX_LIBRARY=<its path>.")
endif()
