//! Attaches advice to an error: a hint on what to do, and whether the user's input caused it.

use derive_more::Display;

/// Adds advice to an error, or to the error of a result.
pub trait Advise: Sized {
    /// `Self` with its error as an [`anyhow::Error`].
    type Output;

    /// Says what the user can do about it.
    fn hint(self, hint: impl Into<String>) -> Self::Output;

    /// Marks the error as caused by the command line or an input file, which makes the exit status
    /// 2.
    fn invalid(self) -> Self::Output;
}

impl Advise for anyhow::Error {
    type Output = Self;

    fn hint(self, hint: impl Into<String>) -> Self {
        Advised { error: self, advice: Advice::Hint(hint.into()) }.into()
    }

    fn invalid(self) -> Self {
        Advised { error: self, advice: Advice::Invalid }.into()
    }
}

impl<T, E: Into<anyhow::Error>> Advise for Result<T, E> {
    type Output = anyhow::Result<T>;

    fn hint(self, hint: impl Into<String>) -> Self::Output {
        self.map_err(|error| error.into().hint(hint))
    }

    fn invalid(self) -> Self::Output {
        self.map_err(|error| error.into().invalid())
    }
}

/// Returns early with an error that blames the input: `reject!("what is wrong"; "what to do")`.
#[macro_export]
macro_rules! reject {
    ($($message:expr),+; $($hint:expr),+ $(,)?) => {
        return Err($crate::error::Advise::invalid($crate::error::Advise::hint(
            ::anyhow::anyhow!($($message),+),
            format!($($hint),+),
        )))
    };
}

/// Returns early with an error that says the work failed: `fail!("what failed"; "what to do")`.
#[macro_export]
macro_rules! fail {
    ($($message:expr),+; $($hint:expr),+ $(,)?) => {
        return Err($crate::error::Advise::hint(::anyhow::anyhow!($($message),+), format!($($hint),+)))
    };
}

/// An error as plain data, for printing or for sending to another process.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Report {
    /// What failed, followed by its causes.
    pub causes: Vec<String>,
    /// Remedies, the most specific first.
    pub hints: Vec<String>,
    /// Whether the call or its input was at fault.
    pub invalid: bool,
}

impl From<&anyhow::Error> for Report {
    fn from(error: &anyhow::Error) -> Self {
        let mut report = Self { causes: Vec::new(), hints: Vec::new(), invalid: false };
        for link in error.chain() {
            report.causes.push(link.to_string());
            let mut next = link.downcast_ref::<Advised>();
            while let Some(Advised { error, advice }) = next {
                match advice {
                    Advice::Hint(hint) => report.hints.insert(0, hint.clone()),
                    Advice::Invalid => report.invalid = true,
                }
                next = error.chain().next().and_then(|inner| inner.downcast_ref());
            }
        }
        // Drop repeated causes: some errors include their source's text in their own message.
        report.causes.dedup_by(|cause, effect| effect.ends_with(cause.as_str()));
        report.hints.dedup();
        report
    }
}

impl From<Report> for anyhow::Error {
    fn from(report: Report) -> Self {
        let mut causes = report.causes.into_iter().rev();
        let root = Self::msg(causes.next().unwrap_or_default());
        let error = causes.fold(root, Self::context);
        let error = report.hints.into_iter().fold(error, Advise::hint);
        if report.invalid { error.invalid() } else { error }
    }
}

/// Finds an error of type `E` in `error` or its causes. Unlike `downcast_ref`, it looks through
/// hints.
pub fn find<E: std::error::Error + 'static>(error: &anyhow::Error) -> Option<&E> {
    error.chain().find_map(|link| match link.downcast_ref::<Advised>() {
        Some(advised) => find(&advised.error),
        None => link.downcast_ref(),
    })
}

/// The line and column of the byte at `offset`, as `LINE:COLUMN`.
pub fn position(text: &str, offset: usize) -> String {
    let before = text.get(..offset).unwrap_or_default();
    let column = before.rsplit('\n').next().unwrap_or_default().chars().count() + 1;
    format!("{}:{column}", before.split('\n').count())
}

/// A hint about a no-break space or a similar character, if the line at `offset` or the one before
/// has one.
pub fn odd_space(text: &str, offset: usize) -> Option<String> {
    let offset = text.floor_char_boundary(offset);
    let end = text[offset..].find('\n').map_or(text.len(), |length| offset + length);
    let start = text[..end].rmatch_indices('\n').nth(1).map_or(0, |(at, _)| at);
    let is_odd = |c: char| !c.is_ascii() && c.is_whitespace() || c == '\u{200b}';
    let (at, space) = text[start..end].char_indices().find(|&(_, c)| is_odd(c))?;
    Some(format!(
        "{} is a no-break or other special space (U+{:04X}); type an ordinary space there",
        position(text, start + at),
        u32::from(space)
    ))
}

/// The candidate that `name` is most likely a typo of, if any is close enough.
pub fn nearest<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let name = name.to_lowercase();
    let limit = name.len().div_ceil(3);
    candidates
        .into_iter()
        .filter(|candidate| candidate.len().abs_diff(name.len()) <= limit)
        .map(|candidate| (strsim::osa_distance(&name, &candidate.to_lowercase()), candidate))
        .filter(|&(distance, _)| distance <= limit)
        .min()
        .map(|(_, candidate)| candidate)
}

#[derive(Debug)]
enum Advice {
    Hint(String),
    Invalid,
}

/// An error with advice attached. It displays as the inner error, so advice adds no cause to the
/// chain.
#[derive(Debug, Display)]
#[display("{error}")]
struct Advised {
    error: anyhow::Error,
    advice: Advice,
}

impl std::error::Error for Advised {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.error.source()
    }
}

#[cfg(test)]
mod tests {
    use anyhow::anyhow;

    use super::*;

    #[test]
    fn advice_survives_context_and_a_round_trip() {
        let error = anyhow!("root").hint("first").invalid().context("outer").hint("second");
        let report = Report::from(&error);
        assert_eq!(report.causes, ["outer", "root"]);
        assert_eq!(report.hints, ["first", "second"]);
        assert!(report.invalid);
        assert_eq!(Report::from(&anyhow::Error::from(report.clone())), report);
        assert!(!Report::from(&anyhow!("plain")).invalid);
    }

    #[test]
    fn a_typed_error_is_found_under_advice_and_context() {
        let error =
            anyhow!(std::fmt::Error).hint("first").invalid().context("outer").hint("second");
        assert_eq!(find(&error), Some(&std::fmt::Error));
        assert!(find::<std::io::Error>(&error).is_none());
    }

    #[test]
    fn an_odd_space_is_blamed_only_near_the_fault() {
        let text = "a\u{a0}= 1\nb = 2\nc = 3";
        assert!(odd_space(text, 7).unwrap().starts_with("1:2 is a no-break"));
        assert_eq!(odd_space(text, text.len()), None);
    }

    #[test]
    fn only_a_near_name_is_suggested() {
        let names = ["trixie", "bookworm"];
        assert_eq!(nearest("Trixei", names), Some("trixie"));
        assert_eq!(nearest("fedora", names), None);
    }
}
