#!/bin/sh
# Speeds up an emulated guest by making process switches rare, as QEMU drops its address
# translations at each. If the kernel lacks or locks these settings, the guest is only slower.

echo 20000000 >/sys/kernel/debug/sched/base_slice_ns
echo NO_WAKEUP_PREEMPTION >/sys/kernel/debug/sched/features

# Go's idle threads wake every few microseconds, so let their timers be late. New processes inherit
# this setting.
for process in /proc/[0-9]*; do
    echo 5000000 >"$process/timerslack_ns"
done 2>/dev/null
exit 0
