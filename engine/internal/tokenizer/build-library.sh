#!/bin/sh
# Builds libtokenizers.a, which the build tag `tokenizers` links, and prints its folder:
#
#   CGO_LDFLAGS="-L$(engine/internal/tokenizer/build-library.sh)" go build -tags tokenizers .
#
# The first run needs cargo and about two minutes. The result is kept outside the checkout.
# CARGO_BUILD_TARGET names another system to build it for.
# With --cached it only prints the folder, and fails if the library is not there yet.
set -eu

module=github.com/daulet/tokenizers
cd "$(dirname "$0")"
version=$(go list -m -f '{{.Version}}' $module)
folder=${XDG_CACHE_HOME:-$HOME/.cache}/s1q/libtokenizers-$version-${CARGO_BUILD_TARGET:-$(uname -s)-$(uname -m)}
# CI lowers the optimisation, and a release must not find that build.
folder=$folder${CARGO_PROFILE_RELEASE_OPT_LEVEL:+-O$CARGO_PROFILE_RELEASE_OPT_LEVEL}

build() {
	command -v cargo >/dev/null || {
		echo "libtokenizers.a needs cargo (https://rustup.rs)" >&2
		exit 1
	}
	go mod download $module
	source=$(go list -m -f '{{.Dir}}' $module)
	mkdir -p "$folder"
	work=$(mktemp -d "$folder/build.XXXXXX")
	trap 'rm -rf "$work"' EXIT
	trap 'exit 1' INT TERM
	cp -R "$source/src" "$source/Cargo.lock" "$work"
	chmod -R u+w "$work"
	# The module takes tiktoken-rs from a git branch. We never call it, so the release will do.
	# The features for training a tokenizer are left out, and so are the benchmarks, which come last.
	sed -e 's/^tiktoken-rs = .*/tiktoken-rs = "0.9"/' -e '/^\[dev-dependencies\]/,$d' \
		-e '/^tokenizers = /s/}/, default-features = false, features = ["onig"] }/' \
		"$source/Cargo.toml" >"$work/Cargo.toml"
	# s1q never runs these crates, or hardly, and optimising them is much of the build's time.
	for crate in anyhow bstr esaxx-rs fancy-regex regex regex-automata regex-syntax tiktoken-rs; do
		printf '\n[profile.release.package.%s]\nopt-level = 0\n' $crate >>"$work/Cargo.toml"
	done
	cargo build --release --manifest-path "$work/Cargo.toml" --target-dir "$work/target" >&2
	mv "$work/target/${CARGO_BUILD_TARGET:-.}/release/libtokenizers.a" "$folder/"
}

if [ ! -f "$folder/libtokenizers.a" ]; then
	[ "${1:-}" != --cached ] || exit 1
	build
fi
echo "$folder"
