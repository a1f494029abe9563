#!/bin/bash
# Tries cokern on this machine, and prints a report to send to its developers:
#
#   sudo examples/report.sh | tee report.txt
#
# It boots guests, which can crash the machine: save your work first. It sends nothing, and asks for
# no serial number or address, but read the report before you pass it on.
# shellcheck disable=SC2016 # each guest's shell expands its own script
set -uo pipefail

if ((EUID != 0)); then
	echo "$0 needs root; run it with sudo" >&2
	exit 2
fi
failures=0

# What has been printed is on the disk before the next step, in case that is the last.
show() {
	printf '\n### %s\n' "$*"
	sync
	"$@" 2>&1 </dev/null
}

try() {
	local start=$SECONDS status=0
	show timeout 900 "$@" || status=$?
	echo "[status $status after $((SECONDS - start)) s]"
	((status == 0)) || failures=$((failures + 1))
}

show cokern --version
show uname -rv
show grep -H . /sys/class/dmi/id/{sys_vendor,product_name,bios_version}
show lscpu
show cokern check
show cokern topology
show grep -E '^(MemTotal|MemAvailable)' /proc/meminfo

try cokern run -- sh -c 'dmesg --level=emerg,alert,crit,err,warn; grep -m 1 MHz /proc/cpuinfo'
if (($(nproc) > 3)); then
	try cokern run --cpus 2 --memory 1G -- sh -c 'test "$(nproc)" -ge 2 && cat /proc/interrupts'
fi
try cokern run --net nat -- getent hosts host
try sh -c 'cokern run -- sh -c "echo c >/proc/sysrq-trigger" 2>&1 | tail -n 1 | grep "Kernel panic"'
if cokern check --json | grep '"guard": true' >/dev/null; then
	try cokern run --guard --root host -- uname -r
fi

show cat /sys/devices/system/cpu/online
show sh -c 'dmesg | grep -iE "cokern|smpboot|tsc|mce" | tail -n 60'
printf '\n%d failed\n' "$failures"
((failures == 0))
