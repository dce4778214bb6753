# The PyTorch connector's extension module. It finds libtorch's functions at run time, so it builds without PyTorch.
file(GLOB torch_sources CONFIGURE_DEPENDS c/hosts/torch/*.c)
python_add_library(_torch MODULE WITH_SOABI ${torch_sources})
target_compile_options(_torch PRIVATE ${warnings} -Wno-unused-parameter -Wmissing-prototypes -fno-plt)
target_compile_definitions(_torch PRIVATE _GNU_SOURCE=1)
target_link_libraries(_torch PRIVATE nvtxbridge Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(_torch PROPERTIES OUTPUT_NAME _callbacks INSTALL_RPATH "$ORIGIN/../../lib")
install(TARGETS _torch DESTINATION nvtxbridge/connectors/torch)
