#!/bin/sh
# workload.sh ROW [DISK]: one run of a workload, in the archive's root.
set -eu

compile() {
	for file in $(busybox find source -name '*.c'); do
		gcc -w -pipe -I source/include/sodium -c "$file" -o "$file.o"
	done
}

case $1 in
prepare)
	busybox find /source -name '*.c' | busybox sort | busybox xargs busybox cat >/text
	;;
compile)
	cd /
	compile
	;;
two-compiles)
	busybox mkdir -p /disk
	busybox mount -t ext4 "$2" /disk
	(cd /disk && compile)
	busybox umount /disk
	;;
xz) xz -3 </text >/dev/null ;;
bzip2) bzip2 </text | bzip2 -d >/dev/null ;;
perl)
	perl -e 'for (1 .. 3) { open my $text, "<", "/text" or die; my %seen;
		while (<$text>) { $seen{lc $1}++ while /(\w+)/g }
		print map { "$_ $seen{$_}\n" } sort { $seen{$b} <=> $seen{$a} or $a cmp $b } keys %seen }' >/dev/null
	;;
esac
