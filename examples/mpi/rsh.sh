#!/bin/sh
# rsh.sh HOST COMMAND...: how mpirun starts its daemon in another guest, in place of ssh.
host=$1
shift
printf '%s\n' "$*" | socat -t 86400 - "TCP:$host:514,retry=30"
