# Made without a compiler, since reports are also read where the library cannot be built.
find_package(Python REQUIRED COMPONENTS Interpreter)
file(GLOB formats CONFIGURE_DEPENDS c/sinks/*/format.h c/core/*/format.h)
set(constants ${PROJECT_BINARY_DIR}/_constants.py)
add_custom_command(OUTPUT ${constants}
  COMMAND Python::Interpreter -B ${PROJECT_SOURCE_DIR}/cmake/emit_constants.py ${constants} ${formats}
  DEPENDS cmake/emit_constants.py cmake/declarations.py c/base/kinds.def ${formats})
add_custom_target(constants ALL DEPENDS ${constants})
install(FILES ${constants} DESTINATION nvtxbridge)
