#!/bin/sh
# What xl runs to attach a domU's NIC or disk. Xen's own scripts want udev and syslog.
set -eu

case $1 in
online)
	# shellcheck disable=SC2154 # xl sets it
	ip link set "$vif" master "$BRIDGE" up
	;;
add)
	# /dev/ram0
	xenstore-write "$XENBUS_PATH/physical-device" 1:0
	;;
*) exit 0 ;;
esac
xenstore-write "$XENBUS_PATH/hotplug-status" connected
