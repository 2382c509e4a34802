# Set-up shared by the scripts. Sourced from bash; leaves the shell in the repository's root.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# Downloads and tools live outside the repository, so that every checkout shares them.
export BAREGPU_TEST_INPUTS=${BAREGPU_TEST_INPUTS:-${XDG_CACHE_HOME:-$HOME/.cache}/baregpu-dev}
venv=$BAREGPU_TEST_INPUTS/venv
export PATH=$PATH:/usr/local/cuda/bin:$BAREGPU_TEST_INPUTS/bin

# Installs those of the named Debian packages that are missing.
install_packages() {
  local package missing=() as_root=()
  if ! command -v dpkg-query >/dev/null; then
    echo "This is not Debian, so nothing is installed. You need the equivalents of: $*" >&2
    return
  fi
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  echo "Installing ${missing[*]}"
  ((EUID == 0)) || as_root=(sudo)
  "${as_root[@]}" apt-get update -qq
  if [[ ${missing[*]} == *-22* ]] && grep -qsx VERSION_CODENAME=bookworm /etc/os-release &&
    ! apt-cache show clang-22 &>/dev/null; then
    # An installer enables this suite, but debootstrap does not.
    echo "Debian 12 has LLVM 22 in its security suite, so adding /etc/apt/sources.list.d/bookworm-security.list"
    echo "deb http://deb.debian.org/debian-security bookworm-security main" |
      "${as_root[@]}" tee /etc/apt/sources.list.d/bookworm-security.list >/dev/null
    "${as_root[@]}" apt-get update -qq
  fi
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "${missing[@]}"
}

install_build_packages() {
  local packages
  mapfile -t packages < <(grep -v '^#' scripts/packages.txt)
  install_packages "${packages[@]}"
}

# Installs a requirements file into the shared virtual environment, unless that very list is there already.
install_python_packages() {
  local stamp
  stamp=$venv/$(basename "$1").installed
  [[ -x $venv/bin/pip ]] || python3 -m venv "$venv"
  cmp -s "$1" "$stamp" && return
  "$venv/bin/pip" install --quiet --no-compile -r "$1"
  cp "$1" "$stamp"
}

# Gets NVIDIA's assembler from NVIDIA's own Python package, if the machine has none. build/baregpu finds it beside itself.
provide_ptxas() {
  if ! command -v ptxas >/dev/null; then
    install_python_packages scripts/requirements-ptxas.txt
    mkdir -p "$BAREGPU_TEST_INPUTS/bin"
    ln -sf "$venv"/lib/python*/site-packages/nvidia/cu13/bin/ptxas "$BAREGPU_TEST_INPUTS/bin/"
  fi
  if [[ -x $BAREGPU_TEST_INPUTS/bin/ptxas ]]; then ln -sf "$BAREGPU_TEST_INPUTS/bin/ptxas" build/; fi
}

# Sets a build folder up. Further arguments are Meson options; a new folder also gets those in BAREGPU_MESON_OPTIONS.
configure() {
  local folder=$1 options
  shift
  if [[ ! -f $folder/build.ninja ]]; then
    read -ra options <<<"${BAREGPU_MESON_OPTIONS:-}"
    meson setup "$folder" "${options[@]}" "$@"
  elif (($#)); then
    meson configure "$folder" "$@"
  fi
}

# Sets a new build folder up for clang, ASan and UBSan. Further arguments are Meson options.
configure_sanitized() {
  install_packages libclang-rt-22-dev
  # The debug information names no folder, so every checkout can share the cached objects.
  export CCACHE_NOHASHDIR=1
  [[ -f $1/build.ninja ]] && return
  CXX="ccache clang++-22" CXX_LD=lld-22 meson setup "$@" -Db_sanitize=address,undefined -Db_lundef=false \
    -Dcpp_args="-fno-sanitize-recover=all -gline-tables-only -fdebug-compilation-dir=."
}

# Configures and builds a folder.
build() {
  configure "$@"
  ninja -C "$1" -j "$(nproc)"
}
