# What `nvtxbridge nsys` puts around nsys, so that its report holds no environment, and a log no progress bars.
add_executable(hide-variables c/privacy/hide_variables.c)
add_library(hide-processes MODULE c/privacy/hide_processes.c c/privacy/hide_progress.c)
target_link_libraries(hide-processes PRIVATE ${CMAKE_DL_LIBS})
foreach(target hide-variables hide-processes)
  target_compile_definitions(${target} PRIVATE _GNU_SOURCE)
  target_compile_options(${target} PRIVATE ${warnings} -Wconversion)
  install(TARGETS ${target} DESTINATION nvtxbridge/libexec)
endforeach()
