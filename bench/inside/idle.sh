#!/bin/sh
# idle.sh SECONDS: saves the status of each thread that serves an idle guest, before and after.
set -eu

snapshot() {
	for process in $processes; do
		cat "/proc/$process/task/"*/status
	done >"/run/$1"
}

cokern run --detach --name idle >/dev/null
supervisor=$(cokern inspect --json idle | sed -n 's/.*"supervisor_pid": *\([0-9]*\).*/\1/p')
processes="$supervisor $(cat "/proc/$supervisor/task/"*/children)"
# The guest's last messages of the boot wake the supervisor.
sleep 10
snapshot before
sleep "$1"
snapshot after
cokern rm --force idle >/dev/null
cp /run/before /run/after .
