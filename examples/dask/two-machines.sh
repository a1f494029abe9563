#!/bin/bash
# One word count on the guests of two machines: two labs, whose cable is a socket on loopback.
# Run it outside the lab, with a PYTHON that has cokern[dask]:
#
#   PYTHON=venv/bin/python examples/dask/two-machines.sh
set -euo pipefail

here=$(dirname "$(realpath "$0")")
python=$(realpath -s "$(command -v "${PYTHON:-python3}")")
port=$("$python" -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
scheduler=192.0.2.1

# machine NUMBER END_OF_THE_CABLE SCRIPT
machine() {
	exec cokern lab --cpus 2 --memory 2G --timeout 900 \
		--qemu-arg=-netdev "--qemu-arg=stream,id=cable,addr.type=inet,addr.host=127.0.0.1,addr.port=$port,$2" \
		--qemu-arg=-device "--qemu-arg=virtio-net-pci,netdev=cable,mac=02:00:00:00:00:0$1,romfile=" -- \
		env PYTHONPATH="${PYTHONPATH:-}" python="$python" here="$here" scheduler=$scheduler bash -ec "
			modprobe virtio_net
			ip address add 192.0.2.$1/24 dev eth0
			ip link set eth0 up
			$3" </dev/null
}

await_scheduler="socat -u /dev/null TCP:$scheduler:8786,forever"

# shellcheck disable=SC2016 # the lab's shell expands these
machine 2 server=off,reconnect-ms=500 "$await_scheduler"'
	"$python" "$here/join.py" "$scheduler"' &
second=$!
trap 'kill "$second"' EXIT

# shellcheck disable=SC2016
(machine 1 server=on '
	"$python" -m distributed.cli.dask_scheduler --host "$scheduler" --no-dashboard 2>/run/log &
	'"$await_scheduler"'
	"$python" "$here/wordcount.py" --scheduler "$scheduler" --workers 1 --others 1
	kill $! && wait')
trap - EXIT
wait "$second"
