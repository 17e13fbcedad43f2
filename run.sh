#!/usr/bin/env bash
# Installs what is missing, builds, and runs a command.
#
#   ./run.sh ARGS...   any quarot command, such as `serve`; the binary is build/quarot
#   ./run.sh toolchain     installs GCC and CMake from conda-forge into .toolchain; needs micromamba
#   ./run.sh package   build/quarot_VERSION_ARCH.deb
#   ./run.sh test      every test that this machine can run; further arguments go to pytest
#   ./run.sh test --gpu    the tests that need a GPU
#   ./run.sh gpu-bundle    packs those and the GPU benchmark, to run on another host
#   ./run.sh compare   times quarot beside llama.cpp; --help has the options
#   ./run.sh lint      formatters in check mode, clang-tidy, ruff, mypy and shellcheck
#   ./run.sh fuzz [S]  each parser's fuzzer for S seconds (600), built in build/fuzz
#   ./run.sh sanitize address|thread   the end-to-end tests under a sanitizer, or those given next
#
# QUAROT_BUILD_DIR moves the build. QUAROT_WERROR=ON makes compiler warnings errors.
set -euo pipefail

root=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
build=$(realpath -m "${QUAROT_BUILD_DIR:-$root/build}")
venv=$root/.venv
toolchain=$root/.toolchain
[[ ! -d $toolchain/bin ]] || PATH=$toolchain/bin:$PATH
cxx=${CXX:-g++}

gcc_version=16
cmake_version=4.4
# Debian's g++ brings the C headers and binutils, and is nvcc's host compiler.
build_packages=(
  ca-certificates g++ ninja-build pkg-config
  libabsl-dev libgrpc++-dev libprotobuf-dev protobuf-compiler protobuf-compiler-grpc
  libboost1.81-dev libcurl4-openssl-dev libssl-dev
  libcli11-dev libspdlog-dev libxxhash-dev nlohmann-json3-dev
  libpcre2-dev libutf8proc-dev libyaml-cpp-dev prometheus-cpp-dev
  libopenblas-dev libgloo-dev
)
test_packages=(
  libboost-context1.81-dev libgmock-dev libgtest-dev python3-venv
  chromium iproute2 openssl prometheus time
)
deb_packages=(dpkg-dev file)
deploy_test_packages=("${deb_packages[@]}" nginx systemd tini)
conda_packages=(cutlass=4.3.5 docker-compose=5.5.1 kubernetes-helm=4.2.0)
lint_packages=(
  clang-format-22 clang-tidy-22 git shellcheck
)
fuzz_packages=(
  clang-22 libclang-rt-22-dev llvm-22 python3
)

say() { echo "run.sh: $*" >&2; }

# check_version PROGRAM MINIMUM: prints the problem, if PROGRAM is missing or older than MINIMUM.
check_version() {
  local output
  if ! output=$($1 --version 2>/dev/null) || [[ ! $output =~ [0-9]+(\.[0-9]+)+ ]]; then
    echo -n "$1 is missing (needs $2); "
  elif ! printf '%s\n' "$2" "${BASH_REMATCH[0]}" | sort --version-sort --check=silent; then
    echo -n "$1 ${BASH_REMATCH[0]} is too old (needs $2); "
  fi
}

check_toolchain() {
  local problems
  problems=$(check_version "$cxx" $gcc_version && check_version cmake $cmake_version)
  [[ -n $problems ]] || return 0
  say "${problems}run \`$0 toolchain\` to install GCC and CMake from conda-forge"
  exit 1
}

# Each tool has its own prefix: GCC searches its prefix for libraries, and CMake's has an OpenSSL
# and a curl that must not replace the system's.
install_toolchain() {
  if ! command -v micromamba >/dev/null; then
    say "toolchain needs micromamba on the PATH: see https://mamba.readthedocs.io"
    exit 1
  fi
  local platform=linux-64
  [[ $(uname -m) == x86_64 ]] || platform=linux-$(uname -m)
  rm -rf "$toolchain"
  create_conda_prefix "$toolchain/gcc" "gxx_impl_$platform=$gcc_version"
  create_conda_prefix "$toolchain/cmake" "cmake=$cmake_version"
  mkdir "$toolchain/bin"
  ln -s ../cmake/bin/{cmake,cpack,ctest} "$toolchain/bin"
  # Without --sysroot, this GCC sees only conda-forge's glibc, and none of the system's libraries.
  printf '#!/usr/bin/env bash\nexec %q --sysroot=/ "$@"\n' \
    "$toolchain/gcc/bin/$(uname -m)-conda-linux-gnu-g++" >"$toolchain/bin/g++"
  chmod +x "$toolchain/bin/g++"
  # A configured build would keep its old compiler and CMake.
  rm -f "$build"/{,*/}{CMakeCache.txt,build.ninja}
}

# create_conda_prefix DIRECTORY PACKAGE...
create_conda_prefix() {
  say "installing ${*:2} into $1"
  micromamba create --quiet --yes --prefix "$1" --override-channels --channel conda-forge \
    "${@:2}" >&2
}

install_packages() {
  if ! command -v dpkg-query >/dev/null; then
    [[ -e $build/build.ninja ]] || say "this is not Debian; the build needs the equivalents of: $*"
    return
  fi
  local installed package missing=() as_root=()
  installed=$(dpkg-query -W -f ' ${db:Status-Status}:${Package} ' "$@" 2>/dev/null || true)
  for package; do
    [[ $installed == *" installed:$package "* ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  say "installing ${missing[*]}"
  if ((EUID != 0)); then
    as_root=(sudo)
    if ! command -v sudo >/dev/null || ! sudo true; then
      say "that needs root. Have this run, then try again:"
      echo "apt-get update && apt-get install -y --no-install-recommends ${missing[*]}" >&2
      exit 1
    fi
  fi
  local apt=("${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq)
  "${apt[@]}" update >&2 </dev/null || say "going on with the package lists at hand"
  "${apt[@]}" -o DPkg::Lock::Timeout=300 install -y --no-install-recommends "${missing[@]}" \
    >&2 </dev/null
}

# install_python FILE: the pinned requirements in tests/FILE, into the virtual environment.
install_python() {
  cmp -s "$root/tests/$1" "$venv/$1" && return
  say "installing tests/$1 into $venv"
  [[ -x $venv/bin/pip ]] || python3 -m venv "$venv"
  "$venv/bin/pip" install --quiet --no-compile --requirement "$root/tests/$1" >&2
  install -D -m 644 "$root/tests/$1" "$venv/$1"
}

# Debian has no Helm. Without micromamba, the tests that need these skip, or use what is on the PATH.
install_conda() {
  local tools=$build/tools
  command -v micromamba >/dev/null || return 0
  grep -sqxF "${conda_packages[*]}" "$tools/installed" && return
  create_conda_prefix "$tools" "${conda_packages[@]}"
  echo "${conda_packages[*]}" >"$tools/installed"
}

# One compiler per core, as far as there are 1.5 GB of free memory for each.
job_count() {
  awk -v cores="$(nproc)" '/^MemAvailable/ {
    fit = int($2 / 1500000); print (fit < 1 ? 1 : fit < cores ? fit : cores) }' /proc/meminfo
}

# build TARGET [OPTION=VALUE...]: silent when nothing has changed. Concurrent calls take turns.
build() (
  local target=$1 option options=() configure=false
  shift
  mkdir -p "$build"
  exec >&2 </dev/null 9>"$build/run.lock"
  flock 9
  [[ -e $build/CMakeCache.txt ]] || options+=(-G Ninja)
  [[ -e $build/build.ninja || -e $build/Makefile ]] || configure=true
  for option in "$@" ${QUAROT_WERROR:+"QUAROT_WERROR=$QUAROT_WERROR"}; do
    options+=("-D$option")
    grep -sqx "${option/=/:BOOL=}" "$build/CMakeCache.txt" || configure=true
  done
  if $configure; then
    say "building in $build; the first time takes some minutes"
    CXX=$cxx cmake -S "$root" -B "$build" --log-level=WARNING "${options[@]}" >/dev/null
  fi
  # The build tool's own chatter is dropped, and its progress and errors are kept.
  cmake --build "$build" --target "$target" --parallel "$(job_count)" |
    sed --unbuffered '/Re-checking globbed directories/d; /^ninja: no work to do/d'
)

lint() {
  local cpp python shell failed=0
  sources() { git ls-files --cached --others --exclude-standard -- "$@"; }
  mapfile -t cpp < <(sources '*.cc' '*.h' '*.cu' '*.cuh' '*.proto')
  mapfile -t python < <(sources '*.py' ':!tests')
  mapfile -t shell < <(sources '*.sh' .ci/run)
  clang-format-22 --dry-run --Werror "${cpp[@]}" || failed=1
  shellcheck "${shell[@]}" || failed=1
  "$venv/bin/ruff" format --check . || failed=1
  "$venv/bin/ruff" check . || failed=1
  "$venv/bin/mypy" "${python[@]}" || failed=1
  "$venv/bin/python" .ci/tidy.py "$build" --jobs "$(job_count)" || failed=1
  return $failed
}

build_tests() {
  install_packages "${build_packages[@]}" "${test_packages[@]}"
  install_python requirements.txt
  build all QUAROT_TESTS=ON
}

gpu_bundle() {
  build_tests
  [[ -e $build/tests/gpu/gpu_test ]] || { say "the GPU tests need nvcc on the PATH" && exit 1; }
  "$venv/bin/python" "$root/tests/gpu/bundle.py" "$build" "$@"
}

# sanitize KIND [PYTEST ARGUMENT...]: fails if a test does, or if any process has written a report.
sanitize() {
  local kind=${1:-} failed=0
  [[ $kind == address || $kind == thread ]] || { say "sanitize takes address or thread" && exit 2; }
  shift
  # Debian's gRPC is not built for ThreadSanitizer, so all that it hands between threads seems a race.
  if (($# == 0)) && [[ $kind == thread ]]; then
    set -- tests/e2e/test_{connections,responses,tenants}.py -k "not grpc and not stuck and not memory"
  fi
  install_packages "${build_packages[@]}" "${test_packages[@]}"
  install_python requirements.txt
  build=$build/$kind
  build quarot "QUAROT_SANITIZE=$kind" QUAROT_CUDA=OFF
  local reports=$build/reports
  rm -rf "$reports" && mkdir "$reports"
  cd "$root"
  ASAN_OPTIONS="log_path='$reports/report'" \
    TSAN_OPTIONS="log_path='$reports/report' suppressions='$root/tests/support/thread.supp'" \
    QUAROT_BUILD_DIR=$build "$venv/bin/python" -m pytest "${@:-tests/e2e}" || failed=1
  if grep -rs SUMMARY "$reports" >&2; then failed=1; fi
  return $failed
}

[[ ${1:-} == toolchain ]] || check_toolchain
case ${1:-} in
  toolchain)
    install_toolchain
    ;;
  gpu-bundle)
    gpu_bundle "${@:2}"
    ;;
  package)
    install_packages "${build_packages[@]}" "${deb_packages[@]}"
    build quarot
    exec cpack --config "$build/CPackConfig.cmake" -B "$build"
    ;;
  test)
    if [[ ${2:-} == --gpu ]]; then
      gpu_bundle
      exec "$venv/bin/python" "$build/gpu-bundle/check.py" "${@:3}"
    fi
    build_tests
    install_packages "${deploy_test_packages[@]}"
    install_conda
    [[ -z ${QUAROT_TEST_DATA:-} ]] || QUAROT_TEST_DATA=$(realpath "$QUAROT_TEST_DATA")
    cd "$root"
    failed=0
    ctest --test-dir "$build" --output-on-failure --no-tests=error --progress || failed=1
    QUAROT_BUILD_DIR=$build "$venv/bin/python" -m pytest "${@:2}" || failed=1
    exit $failed
    ;;
  lint)
    install_packages "${build_packages[@]}" "${test_packages[@]}" "${lint_packages[@]}"
    install_python requirements-lint.txt
    build all QUAROT_TESTS=ON
    cd "$root"
    lint
    ;;
  compare)
    build_tests
    install_python bench/requirements.txt
    PYTHONPATH=$root/tests QUAROT_BUILD_DIR=$build exec "$venv/bin/python" -m bench.compare_cpu "${@:2}"
    ;;
  sanitize)
    sanitize "${@:2}"
    ;;
  fuzz)
    install_packages "${build_packages[@]}" "${fuzz_packages[@]}"
    build=$build/fuzz
    # By default Clang takes the standard library of the system's GCC.
    gcc_directory=$(dirname "$($cxx -print-libgcc-file-name)")
    CXXFLAGS="--gcc-install-dir=$gcc_directory" cxx=clang++-22 \
      build fuzzers QUAROT_FUZZ=ON QUAROT_CUDA=OFF
    exec python3 "$root/tests/fuzz/run.py" "$build" "${2:-600}" --jobs "$(job_count)"
    ;;
  *)
    install_packages "${build_packages[@]}"
    build quarot
    exec "$build/quarot" "$@"
    ;;
esac
