# Unpacks packages of any Debian suite into a folder, leaving the system's own package lists alone.

# The mirror that the system itself takes Debian's packages from.
debian_mirror() {
  local mirror
  mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep -E '/debian/?$' | sort -u | head -n 1 || true)
  echo "${mirror:-http://deb.debian.org/debian}"
}

# Points later downloads at these suites (separated by spaces) and components.
private_apt() {
  local state=$BAREGPU_TEST_INPUTS/apt/${1// /+} suite
  install_packages debian-archive-keyring
  mkdir -p "$state/lists/partial" "$state/cache/archives/partial"
  : >"$state/status"
  for suite in $1; do
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $(debian_mirror) $suite ${*:2}"
  done >"$state/sources.list"
  apt_options=(
    -o "Dir::Etc::SourceList=$state/sources.list" -o Dir::Etc::SourceParts=-
    -o "Dir::State::Lists=$state/lists" -o "Dir::State::status=$state/status" -o "Dir::Cache=$state/cache"
    -o "APT::Sandbox::User=$(id -un)" -o Acquire::Languages=none -o Acquire::Retries=3
  )
  apt-get "${apt_options[@]}" -qq update
}

# Downloads packages and unpacks them into a folder.
unpack_packages() {
  local root=$1 downloads package
  downloads=$(mktemp -d)
  (cd "$downloads" && apt-get "${apt_options[@]}" -qq download "${@:2}")
  mkdir -p "$root"
  for package in "$downloads"/*.deb; do dpkg -x "$package" "$root"; done
  rm -r "$downloads"
}

# Fills $BAREGPU_TEST_INPUTS/NAME by calling a function with an empty folder, unless it is there already.
# The folder appears only when it is complete.
provide() {
  local folder=$BAREGPU_TEST_INPUTS/$1
  [[ -d $folder ]] && return
  echo "Downloading $1"
  rm -rf "$folder.part"
  mkdir -p "$folder.part"
  "$2" "$folder.part"
  mv "$folder.part" "$folder"
}
