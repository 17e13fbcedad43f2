# What `cmake --install` copies, and the .deb that `cpack` makes of it.
include(GNUInstallDirs)

install(TARGETS quarot DESTINATION bin)
if(runtime_libraries)
  install(FILES ${runtime_libraries} DESTINATION lib/quarot)
  # CMake's own RPATH rewriting pads build/quarot's with an empty entry, which makes the loader
  # search the working directory. RPATH_SET also drops the prefix that conda-forge's GCC appends.
  set(installed_rpath $ORIGIN/../lib/quarot)
  set_target_properties(quarot PROPERTIES BUILD_WITH_INSTALL_RPATH ON
                        INSTALL_RPATH "$ORIGIN/runtime;${installed_rpath}")
  install(CODE "file(RPATH_SET NEW_RPATH \"${installed_rpath}\"
                     FILE \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/bin/quarot\")")
endif()
install(FILES deploy/quarot.service deploy/quarot-worker.service DESTINATION lib/systemd/system)
install(DIRECTORY deploy/ DESTINATION ${CMAKE_INSTALL_DATADIR}/quarot
        REGEX "/Dockerfile[^/]*$|/compose[^/]*$|/\\.env$|\\.service$" EXCLUDE)
install(FILES proto/inference.proto DESTINATION ${CMAKE_INSTALL_DATADIR}/quarot)
install(FILES README.md CHANGELOG.md LICENSE TYPE DOC)
install(DIRECTORY docs TYPE DOC)

set(CPACK_GENERATOR DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The quarot developers")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "server for Llama-family models in 4 bits")
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION
    "Rotates and quantizes language models, and serves them behind an OpenAI-style API.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
# dpkg-shlibdeps cannot see the libraries that are opened at run time.
set(CPACK_DEBIAN_PACKAGE_DEPENDS "ca-certificates, libcurl4, libopenblas0")
if(TARGET quarot_cuda_kernels)
  set(CPACK_DEBIAN_PACKAGE_SUGGESTS "libnccl2 (>= 2.28)")
endif()
include(CPack)
