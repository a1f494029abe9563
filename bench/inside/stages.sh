#!/bin/sh
# Traces `cokern run`, and saves the traces in the current folder.
set -eu

tracing=/sys/kernel/tracing

traced() {
	name=$1
	shift
	echo >$tracing/trace
	echo 1 >$tracing/tracing_on
	"$@" >/run/output
	echo 0 >$tracing/tracing_on
	cat $tracing/trace >"/run/$name.trace"
}

# The time-stamp counter is the one clock that both kernels share.
echo 0 >$tracing/tracing_on
echo x86-tsc >$tracing/trace_clock
echo 8192 >$tracing/buffer_size_kb
echo sched_switch sched_process_exec sys_enter_ioctl sys_exit_ioctl sys_enter_connect \
	sys_exit_wait4 >$tracing/set_event
guest_tracing="trace_clock=x86-tsc trace_event=sched_switch,sched_process_exec,printk:console"

# This reads every file into the lab's RAM, and loads the host's modules.
cokern run -- true

traced plain cokern run -- true
traced host cokern run --append "$guest_tracing" -- \
	sh -c "echo 0 >$tracing/tracing_on; cat $tracing/trace; dmesg >&2" 2>/run/guest.log
cp /run/output guest.trace
cp /run/plain.trace /run/host.trace /run/guest.log .
