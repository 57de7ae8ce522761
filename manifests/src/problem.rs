//! A fault at a place in a text, before it is known which file the text is from.

/// The result of work on a text.
pub(crate) type Found<T> = Result<T, Problem>;

#[derive(Debug)]
pub(crate) struct Problem {
    /// A byte offset into the text.
    pub(crate) at: usize,
    pub(crate) message: String,
    pub(crate) hint: String,
    /// A second offset, whose line ends the message.
    pub(crate) also: Option<usize>,
}

impl Problem {
    pub(crate) fn new(at: usize, message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { at, message: message.into(), hint: hint.into(), also: None }
    }

    /// An edit that the second parse did not confirm.
    pub(crate) fn unconfirmed(at: usize) -> Self {
        Self::new(
            at,
            "cannot edit this without changing other values too",
            "write it in plain block style, with no anchors and no repeated keys",
        )
    }

    /// The same fault in a larger text, in which ours starts at `start`.
    pub(crate) fn within(self, start: usize) -> Self {
        Self { at: start + self.at, also: self.also.map(|at| start + at), ..self }
    }
}
