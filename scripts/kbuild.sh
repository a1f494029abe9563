# shellcheck shell=bash
# Running kbuild on a copy of the sources, so that the checkout stays clean.

# shellcheck source=scripts/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

# kbuild splits paths at spaces and colons, and hands them to a shell unquoted.
suits_kbuild() {
	[[ $1 != *[!A-Za-z0-9/._+@~-]* ]]
}

# Sets $objects to where modules are built.
choose_objects_folder() {
	suits_kbuild "$cache" ||
		die "kbuild cannot use the path $cache; set COKERN_CACHE to one without spaces or punctuation"
	objects=$PWD/build/obj
	suits_kbuild "$objects" || objects=$cache/objects/$(sha256sum <<<"$PWD" | cut -c -16)
}

# The files under the given folders that a module's build can read.
module_sources() {
	find "$@" -type f \( -name '*.[chS]' -o -name '*.lds' -o -name Kbuild \) | LC_ALL=C sort
}

# digest FOLDER...: crates/kernels/src/sources.rs computes the same.
digest() {
	module_sources "$@" | xargs -d '\n' sha256sum | sha256sum | cut -d ' ' -f 1
}

# copy_sources DESTINATION FOLDER...: keeps their times, so that kbuild redoes only what changed.
copy_sources() {
	mkdir -p "$1"
	module_sources "${@:2}" | xargs -d '\n' cp --parents --preserve=timestamps -t "$1"
}

headers_of() {
	realpath "$lab/lib/modules/$1/build"
}

# kbuild RELEASE FOLDER [ARGUMENT...]. BTF is left out: it is slow, and nothing reads ours.
kbuild() {
	env -u MAKEFLAGS -u MAKELEVEL make -s -j "$(nproc)" -C "$(headers_of "$1")" M="$2" \
		CONFIG_DEBUG_INFO_BTF_MODULES= "${@:3}" modules
}
