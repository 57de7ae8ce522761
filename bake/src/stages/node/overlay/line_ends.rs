//! Finds the scripts that Linux cannot start, and the rules that dpkg cannot read, because of how an
//! editor saved them.

use std::io::Read;
use std::path::Path;

use anyhow::Result;
use kbake_common::progress::Progress;
use kbake_common::reject;

/// Linux reads at most this many bytes of a script's `#!` line.
const FIRST_LINE_LIMIT: u64 = 256;

/// Reports a script with a byte order mark or Windows line ends. That is an error only if it is
/// `executable`, as an interpreter that is given the file may accept it.
pub(super) fn check(file: &Path, executable: bool, progress: &dyn Progress) -> Result<()> {
    let mut start = Vec::new();
    fs_err::File::open(file)?.take(FIRST_LINE_LIMIT).read_to_end(&mut start)?;
    if file.ends_with("etc/dpkg/dpkg.cfg.d/kbake-lean")
        && start.first().is_some_and(|byte| !byte.is_ascii())
    {
        reject!("{} starts with a byte order mark, which dpkg cannot read", file.display(); "save it as UTF-8 without one");
    }
    let Some(fault) = fault(&start) else { return Ok(()) };
    let problem = format!("the script {} has {fault}, so it cannot start", file.display());
    let remedy = "save it as UTF-8 with LF line ends, as `dos2unix` does; \
        with Git, `* text=auto eol=lf` in .gitattributes keeps it so";
    if executable {
        reject!("{problem}"; "{remedy}");
    }
    progress.warn(&format!("{problem}; {remedy}"));
    Ok(())
}

fn fault(start: &[u8]) -> Option<&'static str> {
    const MARKED: [&[u8]; 3] = [b"\xef\xbb\xbf#!", b"\xff\xfe#\0!\0", b"\xfe\xff\0#\0!"];
    if MARKED.iter().any(|marked| start.starts_with(marked)) {
        return Some("a byte order mark");
    }
    let first_line = start.split(|&byte| byte == b'\n').next()?;
    (first_line.starts_with(b"#!") && first_line.contains(&b'\r')).then_some("Windows line ends")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_scripts_first_line_counts() {
        assert_eq!(fault(b"#!/bin/sh\r\nexit\r\n"), Some("Windows line ends"));
        assert_eq!(fault(b"\xef\xbb\xbf#!/bin/sh\n"), Some("a byte order mark"));
        for harmless in [&b"#!/bin/sh\nprintf 'a\r\n'"[..], b"key = value\r\n", b""] {
            assert_eq!(fault(harmless), None);
        }
    }
}
