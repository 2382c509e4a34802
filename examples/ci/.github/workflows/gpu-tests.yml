# Set the repository variables BAREGPU_URL (a git address) and BAREGPU_COMMIT.
name: GPU tests
on: [push, pull_request]
permissions:
  contents: read

jobs:
  mock-gpus:
    runs-on: ubuntu-latest
    container: debian:12
    steps:
      - name: Install the tools
        run: |
          apt-get update
          apt-get install -y --no-install-recommends ca-certificates clang-22 cmake g++ git make python3-pip zstd
          pip install --target /opt/cuda nvidia-cuda-nvcc==13.0.88
          ln -s /opt/cuda/nvidia/cu13/bin/ptxas /usr/local/bin/
      - uses: actions/checkout@v4
      - uses: actions/cache/restore@v4
        id: package
        with:
          path: /opt/baregpu
          key: baregpu-${{ vars.BAREGPU_COMMIT }}
      - name: Build baregpu's package, once for each of its commits
        if: steps.package.outputs.cache-hit != 'true'
        env:
          URL: ${{ vars.BAREGPU_URL }}
          COMMIT: ${{ vars.BAREGPU_COMMIT }}
        run: |
          git clone "$URL" /tmp/baregpu
          git -C /tmp/baregpu checkout "$COMMIT"
          /tmp/baregpu/scripts/build-deb /opt/baregpu
      - uses: actions/cache/save@v4
        if: steps.package.outputs.cache-hit != 'true'
        with:
          path: /opt/baregpu
          key: baregpu-${{ vars.BAREGPU_COMMIT }}
      - name: Install baregpu
        run: apt-get install -y --no-install-recommends /opt/baregpu/baregpu_*.deb
      - name: Test on both vendors' mocks
        run: |
          cmake -S . -B build
          cmake --build build
          ctest --test-dir build --output-on-failure --output-junit report.xml
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: junit
          path: build/report.xml
