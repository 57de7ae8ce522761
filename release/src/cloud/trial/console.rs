//! Finds a trial's verdict in what its machine has printed.

use anyhow::{Error, Result, anyhow, bail};
use kbake_common::console::{dead_end, plain};

const LINES_SHOWN: usize = 20;

/// `None` while the machine called `name` has not said. An error is a failure of the trial.
pub(super) fn verdict(console: &str, name: &str) -> Result<Option<()>> {
    let (start, end) = (format!("{name} says ["), format!("] {name} ends"));
    // Other output can land within a line, and the next repeat will be whole.
    let whole =
        console.lines().rev().filter_map(|line| line.rsplit_once(&start)?.1.split_once(&end));
    let said = Vec::from_iter(whole.map(|(said, _)| said));
    if said.contains(&"passed") {
        return Ok(Some(()));
    }
    match (said.iter().find_map(|said| said.strip_suffix("; ")), dead_end(console)) {
        (Some(faults), _) => bail!("{}", plain(faults)),
        (None, Some(meaning)) => Err(blame(meaning, console)),
        (None, None) => Ok(None),
    }
}

/// An error that says `what`, and shows how the console ends.
pub(in crate::cloud) fn blame(what: &str, console: &str) -> Error {
    let shown = console.lines().rev().map(plain).filter(|line| !line.is_empty());
    let mut lines = Vec::from_iter(shown.take(LINES_SHOWN));
    lines.reverse();
    match lines.is_empty() {
        true => anyhow!("{what}, and its console is empty"),
        false => anyhow!("{what}; its console ends with:\n{}", lines.join("\n")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_verdict_of_this_machine_counts() {
        let read = |console| verdict(console, "m1").map_err(|error| error.to_string());
        assert_eq!(read("login: [ 9.1] m1 says [passed] m1 ends\r\n"), Ok(Some(())));
        assert_eq!(read("m2 says [passed] m2 ends\nm1 says [pas\nsed] m1 ends"), Ok(None));
        assert_eq!(read("m1 says [paslogin: sed] m1 ends"), Ok(None));
        assert_eq!(read("m1 says [no kubelet: [x]; ] m1 ends"), Err("no kubelet: [x]".into()));
        assert!(read("\x1b[1mKernel panic\n").unwrap_err().ends_with("ends with:\nKernel panic"));
    }
}
