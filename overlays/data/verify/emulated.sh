#!/bin/sh
# An emulator forgets its address translations at each switch of process, so this makes those rare.
# A kernel that lacks or locks these settings is only slower.

echo 20000000 >/sys/kernel/debug/sched/base_slice_ns
echo NO_WAKEUP_PREEMPTION >/sys/kernel/debug/sched/features

# Go's idle threads wake every few microseconds. Later processes inherit this.
for process in /proc/[0-9]*; do
    echo 5000000 >"$process/timerslack_ns"
done 2>/dev/null
exit 0
