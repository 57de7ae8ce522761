//! Reads what a machine prints on its console, under QEMU or in a cloud.

/// What a console says at a dead end, and what that means.
const DEAD_ENDS: [(&str, &str); 6] = [
    ("emergency mode", "it stopped in emergency mode"),
    ("Kernel panic", "the kernel panicked"),
    ("(initramfs)", "the initramfs found no root"),
    ("grub rescue>", "GRUB cannot read the disk"),
    (
        ": Access Denied",
        "the firmware refused the boot loader, which is not signed for Secure Boot",
    ),
    ("No bootable device", "the firmware found nothing to boot"),
];

/// Why a machine that has printed `text` will get no further, if that shows.
pub fn dead_end(text: &str) -> Option<&'static str> {
    DEAD_ENDS.iter().find(|(sign, _)| text.contains(sign)).map(|(_, meaning)| *meaning)
}

/// What a terminal would show of `line`, with nothing left that could control one.
pub fn plain(line: &str) -> String {
    let shown = line.trim_end().rsplit('\r').next().unwrap_or_default();
    let text = String::from_utf8_lossy(&strip_ansi_escapes::strip(shown)).into_owned();
    text.replace(char::is_control, "").trim_end().to_owned()
}
