#!/usr/bin/env bash
# Put Debian's arm64 Python and the aarch64 wheels in a folder, whose `python` then runs them under qemu-user.
# It needs Debian 12 with the package qemu-user, and changes nothing outside that folder.
set -euo pipefail
mkdir -p "$1"/{root,lists/partial,archives/partial}
folder=$(realpath "$1")
touch "$folder/status"

apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Debug::NoLocking=1
  -o "Dir::State::Lists=$folder/lists" -o "Dir::State::status=$folder/status"
  -o "Dir::Cache=$folder" -o APT::Update::Post-Invoke=)
"${apt[@]}" update
"${apt[@]}" install --download-only --no-install-recommends --yes python3.11 libgomp1 libstdc++6
for package in "$folder"/archives/*.deb; do
  dpkg --extract "$package" "$folder/root"
done

site=$folder/user/lib/python3.11/site-packages
python3 -m pip install --quiet --upgrade --target "$site" --only-binary :all: --python-version 3.11 \
  --platform manylinux_2_28_aarch64 --platform manylinux_2_27_aarch64 --platform manylinux2014_aarch64 \
  ".[cuda12,dask,jupyter,pandas,supervision,train]" hypothesis onnx "opencv-python-headless<5" pycocotools pytest pytest-xdist \
  scikit-image tifffile
rm -r "$site/visionops"  # the checkout's is what runs

# With its own name as argument 0 the script is sys.executable, so subprocesses are emulated too.
cat > "$folder/python" <<END
#!/bin/sh
export PYTHONHOME="$folder/root/usr" PYTHONUSERBASE="$folder/user"
exec qemu-aarch64 -cpu cortex-a72 -L "$folder/root" -0 "\$0" "$folder/root/usr/bin/python3.11" "\$@"
END
chmod +x "$folder/python"
