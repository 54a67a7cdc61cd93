#!/bin/sh
# Retakes the screenshots in this folder with headless Chromium. Fonts differ between machines,
# so the expectations under tests/testdata must be made again afterwards.
set -eu
cd "$(dirname "$0")"
profile=$(mktemp -d)
trap 'rm -rf "$profile"' EXIT
[ "$(id -u)" != 0 ] || as_root=--no-sandbox

capture() {
	chromium --headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
		--disable-component-update --disable-sync --hide-scrollbars ${as_root:-} --user-data-dir="$profile" \
		--window-size="$2,$3" --screenshot="$1-$2x$3.png" "file://$PWD/$1.html"
}

capture checkout 1280 720
capture checkout 333 777
capture builds 1920 1080
