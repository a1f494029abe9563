#!/bin/bash
# trips.sh PREFIX PROGRAM_CASES MODULE_CASES: prints "ASKER CALLER CASE COST" for each case of
# bench/trips, from the host to a guest and between two guests.
set -euo pipefail

program=$1/bench/round-trips
module=$1/bench/modules/$(uname -r)/cokern_trips.ko

# modules FILE ARGUMENTS...: takes the program's arguments, and prints as it does.
modules() {
	local kind size count case
	for case in "${@:5}"; do
		IFS=: read -r kind size count <<<"$case"
		insmod "$1" asks="$([[ $2 == ask ]] && echo 1 || echo 0)" region="$3" address="$4" \
			kind="$kind" size="$size" count="$count"
		echo "$case $(</sys/module/cokern_trips/parameters/cost)"
		rmmod cokern_trips
	done
}

# on KERNEL CALLER FILE ARGUMENTS...: the file is run from RAM, and its output waits there.
on() {
	local enter=(cokern exec "$1" --) run=
	[[ $1 != host ]] || enter=()
	[[ $2 != module ]] || run=modules
	"${enter[@]}" bash -ec "$(declare -f modules)
		file=/dev/shm/\${1##*/}; cp \"\$1\" \"\$file\"
		$run \"\$file\" \"\${@:2}\" >/dev/shm/costs; cat /dev/shm/costs" - "${@:3}"
}

# measure ASKER ADDRESS CALLER FILE REGION CASES
measure() {
	local cases
	read -ra cases <<<"$6"
	on answerer "$3" "$4" answer "$5" "$2" "${cases[@]}" >/dev/null &
	on "$1" "$3" "$4" ask "$5" "$2" "${cases[@]}" | sed "s/^/$1 $3 /"
	wait $!
}

options=(--detach --append=nokaslr)
for region in cokern-bench-{host,guest,modules}; do
	cokern shm create "$region" --size 32M >/dev/null
	options+=(--shm "$region")
done
cokern run "${options[@]}" --name answerer --net nat >/dev/null
cokern run "${options[@]}" --name guest --link answerer >/dev/null
by_nat=$(cokern inspect --json answerer | sed -n 's/.*"address": *"\(.*\)".*/\1/p')
by_link=$(cokern exec guest -- getent hosts answerer.link | cut -d ' ' -f 1)
# The end of the boot is still at work.
sleep 3

measure host "$by_nat" program "$program" cokern-bench-host "$2"
measure guest "$by_link" program "$program" cokern-bench-guest "$2"
# It is built only for the lab's kernels.
if [[ -e $module ]]; then
	measure host "$by_nat" module "$module" cokern-bench-modules "$3"
	measure guest "$by_link" module "$module" cokern-bench-modules "$3"
fi
cokern rm --force guest answerer >/dev/null
