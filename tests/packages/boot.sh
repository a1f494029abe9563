#!/bin/bash
# boot.sh STAGE: in a lab, boots the Debian on its disk, which runs STAGE.sh and then powers off.
# The kernel is the lab's, and systemd is process 1 of a namespace. The current folder is its /mnt.
set -euo pipefail

root=/run/debian
modprobe -a virtio_blk ext4
mkdir "$root"
mount /dev/vda "$root"

install -D -t "$root/usr/local/bin" "$(dirname "$0")/$1.sh"
cat >"$root/etc/systemd/system/stage.service" <<END
[Unit]
After=multi-user.target
SuccessAction=poweroff
FailureAction=poweroff
[Service]
Type=oneshot
ExecStart=/usr/local/bin/$1.sh
StandardOutput=truncate:/mnt/$1.log
END
mkdir -p "$root/etc/systemd/system/graphical.target.wants"
ln -sf ../stage.service "$root/etc/systemd/system/graphical.target.wants"

# A process 1 that powers its namespace off ends by SIGINT.
# shellcheck disable=SC2016 # the inner shell expands these
unshare --mount --pid --fork sh -ec '
	mount --bind . "$1/mnt"
	mount --rbind /dev "$1/dev"
	mount -t proc proc "$1/proc"
	mount -t sysfs sysfs "$1/sys"
	cd "$1"
	mount --move . /
	exec chroot . env container=lab /sbin/init' sh "$root" &
wait $! || true
umount "$root"
