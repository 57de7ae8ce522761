//! The lines of a failed command's output that go into its error message.

use std::collections::VecDeque;

/// How many lines an error shows from the end of the output, and up to dpkg's first error.
const LINES: usize = 20;
/// dpkg starts an error with this. A failed script has printed the cause just before.
const DPKG_ERROR: &str = "dpkg: error";

/// Keeps the end of the output, and the lines that lead up to dpkg's first error.
///
/// dpkg goes on with other packages after one fails, so its last lines seldom show the cause.
#[derive(Default)]
pub(super) struct Excerpt {
    up_to_first_error: Vec<String>,
    has_gap: bool,
    last: VecDeque<String>,
}

impl Excerpt {
    pub(super) fn add(&mut self, line: String) {
        // The line after dpkg's error says which script failed, and how.
        let ends_an_error = self.last.back().is_some_and(|last| last.starts_with(DPKG_ERROR));
        if self.last.len() == LINES {
            self.last.pop_front();
            self.has_gap = !self.up_to_first_error.is_empty();
        }
        self.last.push_back(line);
        if ends_an_error && self.up_to_first_error.is_empty() {
            self.up_to_first_error = std::mem::take(&mut self.last).into();
        }
    }

    /// The kept lines, with a mark where some are left out. Empty if the command printed nothing.
    pub(super) fn into_text(self) -> String {
        let mut lines = self.up_to_first_error;
        if self.has_gap {
            lines.push("[...]".into());
        }
        lines.extend(self.last);
        lines.join("\n")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn excerpt(output: &str) -> String {
        let mut excerpt = Excerpt::default();
        output.lines().for_each(|line| excerpt.add(line.into()));
        excerpt.into_text()
    }

    fn progress(lines: usize) -> String {
        "Setting up\n".repeat(lines)
    }

    #[test]
    fn the_cause_of_dpkgs_first_error_is_kept_however_much_follows() {
        let first = "chfn: PAM: Critical error\ndpkg: error processing a:\n its script failed\n";
        let later = "dpkg: error processing b:\n a is not configured\n";
        let output = [&progress(99), first, later, &progress(99), "Errors: a, b"].concat();
        let expected = [&progress(17), first, "[...]\n", &progress(19), "Errors: a, b"].concat();
        assert_eq!(excerpt(&output), expected);
    }

    #[test]
    fn short_output_is_kept_whole_and_other_output_by_its_end() {
        let short = "cause\ndpkg: error processing a:\n its script failed\nErrors: a";
        assert_eq!(excerpt(short), short);
        assert_eq!(excerpt(&(progress(99) + "cause")), progress(19) + "cause");
    }
}
