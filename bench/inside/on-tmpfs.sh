#!/bin/sh
# on-tmpfs.sh PROGRAM [ARGUMENT...]: runs a static program in the same conditions under any kernel.
set -eu

mount -t tmpfs -o size=64m,huge=never bench /dev/shm
cp "$1" /dev/shm/program
shift
cd /dev/shm
# The end of the boot is still at work: deferred frees, and the TSC's second calibration.
sleep 3
# A random layout changes how many page tables a fork copies.
exec setarch --addr-no-randomize env -i ./program "$@"
