#!/bin/bash
# Three kernels at once, each on two CPUs of its own. `make demo` runs this in the lab.
set -euo pipefail

show() {
	printf '\n$ %s\n' "$*"
	"$@"
}

describe_host() {
	printf '\nThe host, Linux %s, has CPUs %s and %d MiB of RAM available.\n' "$(uname -r)" \
		"$(</sys/devices/system/cpu/online)" "$(awk '/^MemAvailable/ { print int($2 / 1024) }' /proc/meminfo)"
}

# Each kernel runs this, with its name and the round. An APIC id names a CPU across kernels.
work=$(
	cat <<-'END'
		ids=$(awk '/^apicid/ { print $3 }' /proc/cpuinfo | paste -sd ,)
		last=$(($2 * 20000))
		primes=$(seq 2 "$last" | factor | awk 'NF == 2' | wc -l)
		printf '%-4s  Linux %-22s  APIC ids %s  round %d: %d primes up to %d\n' \
			"$1" "$(uname -r)" "$ids" "$2" "$primes" "$last"
	END
)

started=()
trap '((${#started[@]} == 0)) || cokern rm -f "${started[@]}" >/dev/null' EXIT

describe_host
show cokern run -d --name old --kernel 6.1 --cpus 2 --memory 512M
started+=(old)
show cokern run -d --name new --kernel 6.12 --cpus 2 --memory 512M
started+=(new)
show cokern ls
describe_host

printf '\nAll three count primes at the same time:\n'
for round in 1 2 3; do
	workers=()
	for guest in old new; do
		cokern exec "$guest" -- sh -ec "$work" sh "$guest" "$round" &
		workers+=($!)
	done
	sh -ec "$work" sh host "$round"
	for worker in "${workers[@]}"; do
		wait "$worker"
	done
done

show cokern stop old new
show cokern rm old new
started=()
describe_host
