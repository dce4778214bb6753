find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)

set(binding ${PROJECT_BINARY_DIR}/_ffi.c)
file(GLOB host_headers CONFIGURE_DEPENDS c/hosts/*/api.h)
set(headers ${PROJECT_SOURCE_DIR}/c/nvtxbridge.h ${host_headers})
add_custom_command(OUTPUT ${binding}
  COMMAND Python::Interpreter -B ${PROJECT_SOURCE_DIR}/cmake/emit_binding.py ${binding} ${headers}
  DEPENDS cmake/emit_binding.py cmake/declarations.py c/base/kinds.def ${headers})
python_add_library(_ffi MODULE WITH_SOABI ${binding})

file(GLOB call_sources CONFIGURE_DEPENDS c/hosts/cpython/*.c)
python_add_library(_calls MODULE WITH_SOABI ${call_sources})
target_compile_options(_calls PRIVATE ${warnings} -Wno-unused-parameter -fno-plt)

# A wrapped call passes through four of its files, and the calls between them are a tenth of its cost.
include(CheckIPOSupported)
check_ipo_supported(RESULT has_ipo)
set_target_properties(_calls PROPERTIES INTERPROCEDURAL_OPTIMIZATION ${has_ipo})

# Both link the one library by its SONAME, so Python and Kokkos share a state however each found it.
foreach(module _ffi _calls)
  target_link_libraries(${module} PRIVATE nvtxbridge)
  set_target_properties(${module} PROPERTIES INSTALL_RPATH "$ORIGIN/lib")
  install(TARGETS ${module} DESTINATION nvtxbridge)
endforeach()

include(cmake/Torch.cmake)
