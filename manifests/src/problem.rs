//! An error at an offset in a text, before it is known which file the text is from.

/// The result of parsing or editing a text.
pub(crate) type TextResult<T> = Result<T, Problem>;

#[derive(Debug)]
pub(crate) struct Problem {
    /// A byte offset into the text.
    pub(crate) at: usize,
    pub(crate) message: String,
    pub(crate) hint: String,
    /// A related offset. The message ends with "see line N" for it.
    pub(crate) also: Option<usize>,
}

impl Problem {
    pub(crate) fn new(at: usize, message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { at, message: message.into(), hint: hint.into(), also: None }
    }

    /// The error for an edit after which the document parses to something other than was intended.
    pub(crate) fn unconfirmed(at: usize) -> Self {
        Self::new(
            at,
            "cannot edit this without changing other values too",
            "write it in plain block style, with no anchors and no repeated keys",
        )
    }

    /// The problem with its offsets shifted, for a larger text in which this one starts at `start`.
    pub(crate) fn within(self, start: usize) -> Self {
        Self { at: start + self.at, also: self.also.map(|at| start + at), ..self }
    }
}
