//! Reads what a machine prints on its console, under QEMU or in a cloud.

/// Texts that a console shows when a boot cannot go on, each with an explanation for the user.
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

/// Why the boot cannot go on, if the console's `text` shows that it is stuck.
pub fn dead_end(text: &str) -> Option<&'static str> {
    DEAD_ENDS.iter().find(|(sign, _)| text.contains(sign)).map(|(_, meaning)| *meaning)
}

/// The text that a terminal would show for `line`, without escape sequences or control characters.
pub fn plain(line: &str) -> String {
    let shown = line.trim_end().rsplit('\r').next().unwrap_or_default();
    let text = String::from_utf8_lossy(&strip_ansi_escapes::strip(shown)).into_owned();
    text.replace(char::is_control, "").trim_end().to_owned()
}
