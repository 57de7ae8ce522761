//! Finds a trial's verdict in what its machine has printed on the console.

use anyhow::{Error, Result};
use derive_more::Display;
use kbake_common::console::{dead_end, plain};

const LINES_SHOWN: usize = 20;

/// The error of a trial that the image has failed, as opposed to one that could not be run.
#[derive(Debug, Display)]
pub(in crate::cloud) struct BadImage(String);

impl std::error::Error for BadImage {}

/// `Some` if the machine called `name` has passed, `None` if it has not said yet, and an error if it has failed.
pub(super) fn verdict(console: &str, name: &str) -> Result<Option<()>> {
    let (start, end) = (format!("{name} says ["), format!("] {name} ends"));
    // Only a line with both marks counts. Other output can split one, so the machine repeats it.
    let whole_lines =
        console.lines().rev().filter_map(|line| line.rsplit_once(&start)?.1.split_once(&end));
    let verdicts = Vec::from_iter(whole_lines.map(|(verdict, _)| verdict));
    if verdicts.contains(&"passed") {
        return Ok(Some(()));
    }
    // Each fault ends with a semicolon and a space.
    match (verdicts.iter().find_map(|verdict| verdict.strip_suffix("; ")), dead_end(console)) {
        (Some(faults), _) => Err(BadImage(plain(faults)).into()),
        (None, Some(meaning)) => Err(blame(meaning, console)),
        (None, None) => Ok(None),
    }
}

/// A [`BadImage`] error that says `what` went wrong, and shows the last lines of the console.
pub(in crate::cloud) fn blame(what: &str, console: &str) -> Error {
    let last_first = console.lines().rev().map(plain).filter(|line| !line.is_empty());
    let mut lines = Vec::from_iter(last_first.take(LINES_SHOWN));
    lines.reverse();
    if lines.is_empty() {
        BadImage(format!("{what}, and its console is empty")).into()
    } else {
        BadImage(format!("{what}; its console ends with:\n{}", lines.join("\n"))).into()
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
