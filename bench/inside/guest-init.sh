#!/bin/sh
# The first program of the archive that harness/userland.py packs. It ends in a shell that reads
# commands from the host. Under a hypervisor it is the first process, and has to find its own way
# there; if it has arguments, it runs only those.
set -eu
export PATH=/usr/bin:/bin LC_ALL=C

if [ $# != 0 ]; then
	busybox "$@"
	exec busybox poweroff -f
fi
busybox mount -t proc proc /proc
busybox mount -t sysfs sysfs /sys
busybox mount -t devtmpfs dev /dev
# Programs keep the paths that they have on the host, which can be under /tmp.
busybox mount -t tmpfs -o huge=never scratch /bench-scratch
cd /bench-scratch
if [ $$ != 1 ]; then
	echo ready
	exec sh -e
fi

for module in /modules/*; do
	# Some are for other CPUs.
	busybox insmod "$module" 2>/dev/null || true
done
if [ -e /sys/hypervisor/type ]; then
	busybox stty raw -echo
else
	until set -- /dev/vport*p1 && [ -e "$1" ]; do
		busybox sleep 0.1
	done
	exec <>"$1" >&0
fi
busybox ip link set lo up
echo ready
# cokern's commands have a session of their own too, which gives the scheduler one more level.
busybox setsid /bin/sh -e 2>/errors || busybox cat /errors
exec busybox reboot -f
