#!/usr/bin/env bash
# Builds what a release ships, into the folder DIST:
#
#   ops/release.sh DIST VERSION [TARGET...]
#
# The targets are linux-amd64, linux-arm64, darwin-arm64 and wheel, and all are built by default.
# This machine's own archive holds what `make build` left in bin/, the kernels included. The others
# are cross-compiled and have no kernels. Those need zig 0.15, and Rust's standard library for each:
#
#   rustup target add aarch64-unknown-linux-gnu aarch64-apple-darwin
set -euo pipefail

fail() {
	echo "release: $*" >&2
	exit 1
}

(($# >= 2)) || fail "give the folder and the version: ops/release.sh DIST VERSION [TARGET...]"
mkdir -p "$1"
dist=$(cd "$1" && pwd) version=$2
shift 2
(($# > 0)) || set -- linux-amd64 linux-arm64 darwin-arm64 wheel
cd "$(dirname "$0")/.."
git ls-files --error-unmatch README.md >/dev/null || fail "a release is built from a git clone, which says which files belong in it"

host=$(go env GOHOSTOS)-$(go env GOHOSTARCH)
tools=${XDG_CACHE_HOME:-$HOME/.cache}/s1q
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# triples TARGET sets Rust's name for the system, and zig's, which ends in the oldest release to run on.
triples() {
	case $1 in
	linux-amd64) rust_triple=x86_64-unknown-linux-gnu zig_triple=x86_64-linux-gnu.2.28 ;;
	linux-arm64) rust_triple=aarch64-unknown-linux-gnu zig_triple=aarch64-linux-gnu.2.28 ;;
	darwin-arm64) rust_triple=aarch64-apple-darwin zig_triple=aarch64-macos.12.0 ;;
	*) fail "$1 is not a target; choose from linux-amd64, linux-arm64, darwin-arm64 and wheel" ;;
	esac
}

check_tools() {
	triples "$1"
	command -v zig >/dev/null || fail "$1 needs zig (https://ziglang.org) as its C compiler"
	[[ -d $(rustc --print target-libdir --target "$rust_triple") ]] ||
		fail "$1 needs Rust's standard library for it: rustup target add $rust_triple"
}

# Go's runtime links three libraries that only Apple's SDK describes. A linker needs no more of
# one than its path and its symbols, and Go's source names both. Prometheus's client calls one
# function whose header zig lacks.
write_apple_stubs() {
	local imports path stub
	mkdir -p "$1/mach"
	cat >"$1/mach/mach_vm.h" <<-END
		#include <mach/mach.h>
		kern_return_t mach_vm_region(vm_map_t, mach_vm_address_t*, mach_vm_size_t*, vm_region_flavor_t,
		                             vm_region_info_t, mach_msg_type_number_t*, mach_port_t*);
	END
	imports=$(grep -rh --include '*.go' '^//go:cgo_import_dynamic' "$(go env GOROOT)"/src/{crypto/x509,internal/syscall/unix})
	for path in $(grep -oE '/[^"]*(\.framework/|libresolv)[^"]*' <<<"$imports" | sort -u); do
		case $path in
		*.framework/*) stub=$1/${path##*/}.framework/${path##*/}.tbd ;;
		*) stub=$1/libresolv.tbd ;;
		esac
		mkdir -p "${stub%/*}"
		cat >"$stub" <<-END
			--- !tapi-tbd
			tbd-version: 4
			targets: [ arm64-macos ]
			install-name: '$path'
			exports:
			  - targets: [ arm64-macos ]
			    symbols: [ $(grep -F "\"$path\"" <<<"$imports" | awk '{print "_" $3}' | sort -u | paste -s -d , -) ]
			...
		END
	done
}

# cross_compile TARGET FOLDER
cross_compile() (
	triples "$1"
	export CC="zig cc -target $zig_triple" CXX="zig c++ -target $zig_triple"
	# Rust's crates would otherwise pass their own name for the system, which zig does not know.
	library=$(CARGO_BUILD_TARGET=$rust_triple CRATE_CC_NO_DEFAULTS=1 AR="zig ar" CFLAGS="-O3 -fPIC" CXXFLAGS="-O3 -fPIC" \
		engine/internal/tokenizer/build-library.sh)
	link="-L$library -lunwind"
	if [[ $1 == darwin-* ]]; then
		# Go's cache goes by these flags, so the folder must be the same at each run.
		write_apple_stubs "$tools/apple-stubs"
		link="-L$library -L$tools/apple-stubs -F$tools/apple-stubs"
		export CGO_CPPFLAGS=-I$tools/apple-stubs
	fi
	GOOS=${1%-*} GOARCH=${1#*-} CGO_ENABLED=1 CGO_LDFLAGS=$link go build -trimpath -tags tokenizers \
		-ldflags "-s -w -X $(go list -m)/ops/cli.buildVersion=$version" -o "$2/s1q" .
)

# copy_tracked FOLDER PATH... leaves out what git does not track, such as the passwords in Compose's .env.
copy_tracked() {
	mkdir -p "$1"
	git ls-files -z -- "${@:2}" | tar -cf - --null --files-from - | tar -xf - -C "$1"
}

package=(messages/python/pyproject.toml messages/python/s1q)
examples=(messages/client/example_test.go engine/internal/family/templated/slot.jinja)

archive() {
	local name=s1q-$version-$1
	local folder=$work/$name
	copy_tracked "$folder" README.md CHANGELOG.md docs 'configs/*.yaml' ops/deploy "${package[@]}" "${examples[@]}"
	if [[ $1 == "$host" ]]; then
		cp bin/s1q "$folder"
		[[ ! -f bin/libs1q_cuda.so ]] || cp bin/libs1q_cuda.so "$folder"
	else
		cross_compile "$1" "$folder"
	fi
	tar -czf "$dist/$name.tar.gz" -C "$work" "$name"
	echo "$dist/$name.tar.gz"
}

wheel() {
	copy_tracked "$work/source" "${package[@]}"
	python3 -m pip wheel --quiet --disable-pip-version-check --no-deps --wheel-dir "$work/wheel" "$work/source/messages/python"
	mv "$work"/wheel/*.whl "$dist"
	ls "$dist"/s1q-*.whl
}

# A missing tool shows before minutes are spent on the other targets.
for target; do
	case $target in
	wheel) ;;
	"$host") [[ -x bin/s1q ]] || fail "$target is this machine's own system, so run make build first" ;;
	*) check_tools "$target" ;;
	esac
done
for target; do
	if [[ $target == wheel ]]; then wheel; else archive "$target"; fi
done
