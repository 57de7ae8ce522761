//! Relations between packages, as in `Depends`, `Conflicts` and `Provides`.

use std::cmp::Ordering;
use std::fmt;

use anyhow::{Context, Result, ensure};
use kbake_common::architecture::Architecture;

use super::Version;

/// `NAME` or `NAME (OPERATOR VERSION)`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Relation {
    pub(super) name: String,
    bound: Option<(Operator, Version)>,
}

/// The alternatives of `a | b`, of which at least one must hold.
pub(super) type Alternatives = Vec<Relation>;

/// An operator such as `>=`, and the results of a version comparison that satisfy it.
type Operator = (&'static str, &'static [Ordering]);

const EXACTLY: Operator = ("=", &[Ordering::Equal]);
const OPERATORS: [Operator; 7] = [
    ("<<", &[Ordering::Less]),
    ("<=", &[Ordering::Less, Ordering::Equal]),
    (">=", &[Ordering::Greater, Ordering::Equal]),
    (">>", &[Ordering::Greater]),
    EXACTLY,
    // Debian Policy 7.1: these old spellings include equality.
    ("<", &[Ordering::Less, Ordering::Equal]),
    (">", &[Ordering::Greater, Ordering::Equal]),
];

impl Relation {
    pub(super) fn new(name: &str, exactly: Option<Version>) -> Self {
        Self { name: name.to_owned(), bound: exactly.map(|version| (EXACTLY, version)) }
    }

    /// Whether `version` satisfies the relation. A `Provides` with no version satisfies only a
    /// relation that names no version.
    pub(super) fn admits(&self, version: Option<&Version>) -> bool {
        self.bound.as_ref().is_none_or(|((_, accepted), bound)| {
            version.is_some_and(|version| accepted.contains(&version.cmp(bound)))
        })
    }

    /// The version that a `Provides` offers.
    pub(super) fn version(&self) -> Option<&Version> {
        self.bound.as_ref().map(|(_, version)| version)
    }

    /// The part after the name, for messages.
    pub(super) fn bound_text(&self) -> String {
        match &self.bound {
            Some(((spelling, _), version)) => format!("({spelling} {version})"),
            None => String::new(),
        }
    }

    fn parse(text: &str, architecture: Architecture) -> Result<Self> {
        let (name, bound) = match text.split_once('(') {
            Some((name, bound)) => (name.trim(), Some(parse_bound(bound)?)),
            None => (text.trim(), None),
        };
        // In `name:arch` for another architecture, the suffix is kept, so that no package matches.
        let name = match name.split_once(':') {
            Some((bare, of)) if ["any", "native", architecture.as_str()].contains(&of) => bare,
            _ => name,
        };
        ensure!(!name.is_empty() && !name.contains(char::is_whitespace), "bad package name");
        Ok(Self { name: name.to_owned(), bound })
    }
}

fn parse_bound(text: &str) -> Result<(Operator, Version)> {
    let text = text.trim().strip_suffix(')').context("no closing parenthesis")?;
    let read = |operator: Operator| Some((operator, text.strip_prefix(operator.0)?.into()));
    // apt and dpkg take a version with no operator to mean exactly that version.
    let bare = || text.starts_with(char::is_alphanumeric).then(|| (EXACTLY, text.into()));
    OPERATORS.into_iter().find_map(read).or_else(bare).context("no operator")
}

/// Reads a whole field.
pub(super) fn parse(field: &str, architecture: Architecture) -> Result<Vec<Alternatives>> {
    let relation = |text: &str| {
        Relation::parse(text, architecture)
            .with_context(|| format!("cannot read the relation {:?}", text.trim()))
    };
    let items = field.split(',').filter(|item| !item.trim().is_empty());
    items.map(|item| item.split('|').map(relation).collect()).collect()
}

impl fmt::Display for Relation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(format!("{} {}", self.name, self.bound_text()).trim_end())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(field: &str) -> Result<Vec<Alternatives>> {
        parse(field, Architecture::Amd64)
    }

    #[test]
    fn a_field_is_read_with_its_alternatives_and_qualifiers() {
        let field = read("a:any(>=1:2) |\n b, c:amd64 ( << 3 ), d:i386,").unwrap();
        let shown: Vec<Vec<_>> =
            field.iter().map(|item| item.iter().map(Relation::to_string).collect()).collect();
        assert_eq!(shown, [vec!["a (>= 1:2)", "b"], vec!["c (<< 3)"], vec!["d:i386"]]);
        for bad in ["a (>= 1", "a (~ 1)", "a b", "a |", ":any", ":amd64 (<< 3)"] {
            assert!(read(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn operators_admit_the_right_side() {
        let admitted = |field| {
            let relation = &read(field).unwrap()[0][0];
            ["1", "2", "3"].map(|version| relation.admits(Some(&version.into())))
        };
        assert_eq!(admitted("a (<< 2)"), [true, false, false]);
        assert_eq!(admitted("a (< 2)"), [true, true, false]);
        assert_eq!(admitted("a (= 2)"), [false, true, false]);
        assert_eq!(admitted("a (2)"), [false, true, false]);
        assert_eq!(admitted("a (>= 2)"), [false, true, true]);
        assert_eq!(admitted("a (>> 2)"), [false, false, true]);
        assert!(!read("a (>= 2)").unwrap()[0][0].admits(None));
    }
}
