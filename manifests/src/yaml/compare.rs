//! Checks that an edit changed nothing in a document's tree but what it was meant to change.

use super::{Entry, Kind, Node};

/// What an edit was meant to change.
pub(crate) trait IntendedChange {
    /// The new value of a scalar, or the value that replaces an alias, if it was meant to change.
    fn scalar(&self, _old: &Node<'_>) -> Option<String> {
        None
    }

    /// Whether to skip this entry of `mapping`, because the caller checks it. `aliased` says that the
    /// mapping was reached through an alias, and not where it is written.
    fn skips(&self, _mapping: &Node<'_>, _key: &str, _aliased: bool) -> bool {
        false
    }
}

/// Compares two lists of documents, and returns the offset in `old` of a change not intended.
pub(crate) fn confirm(
    old: &[Node<'_>],
    new: &[Node<'_>],
    intent: &impl IntendedChange,
) -> Result<(), usize> {
    if old.len() != new.len() {
        return Err(0);
    }
    old.iter().zip(new).try_for_each(|(old, new)| compare(old, new, intent, None))
}

/// `alias` is the offset of the alias that led to these nodes, where a difference is then reported.
fn compare(
    old: &Node<'_>,
    new: &Node<'_>,
    intent: &impl IntendedChange,
    alias: Option<usize>,
) -> Result<(), usize> {
    if old.is_alias()
        && let Some(written_out) = intent.scalar(old)
    {
        return if new.text() == Some(&written_out) { Ok(()) } else { Err(old.span.start) };
    }
    let alias = alias.or(old.is_alias().then_some(old.span.start));
    let (old, new) = (old.resolved(), new.resolved());
    let require = |same: bool| if same { Ok(()) } else { Err(alias.unwrap_or(old.span.start)) };
    match (&old.kind, &new.kind) {
        (Kind::Scalar(before, style), Kind::Scalar(after, new_style)) => {
            require(style == new_style && after == intent.scalar(old).as_deref().unwrap_or(before))
        }
        (Kind::Sequence(before), Kind::Sequence(after)) => {
            require(before.len() == after.len())?;
            before.iter().zip(after).try_for_each(|(old, new)| compare(old, new, intent, alias))
        }
        (Kind::Mapping { .. }, Kind::Mapping { .. }) => {
            let checked = |entry: &&Entry<'_>| !intent.skips(old, entry.name(), alias.is_some());
            let before: Vec<_> = old.merged_entries().into_iter().filter(checked).collect();
            let after: Vec<_> = new.merged_entries().into_iter().filter(checked).collect();
            require(before.len() == after.len())?;
            let merge =
                old.entries().iter().find(|entry| entry.is_merge() && entry.value.is_alias());
            before.into_iter().zip(after).try_for_each(|(before, after)| {
                let inherited = !old.span.contains(&before.key.span.start);
                let alias =
                    alias.or(merge.filter(|_| inherited).map(|merge| merge.value.span.start));
                compare(&before.key, &after.key, intent, alias)?;
                compare(&before.value, &after.value, intent, alias)
            })
        }
        _ => require(false),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::yaml::parse;

    struct Nothing;
    impl IntendedChange for Nothing {}

    #[test]
    fn any_change_to_the_data_is_found_and_layout_is_not() {
        let old = parse("a: &x [1, b]\nc: *x\n").unwrap();
        let check = |new| confirm(&old, &parse(new).unwrap(), &Nothing);
        assert_eq!(check("a:\n- 1\n- b # why\nc: [1, b]\n"), Ok(()));
        assert_eq!(check("a: [1, B]\nc: [1, b]\n"), Err(10));
        assert_eq!(check("a: ['1', b]\nc: [1, b]\n"), Err(7));
        assert_eq!(check("a: [1, b]\nc: [1]\n"), Err(16));
        assert_eq!(check("a: [1, b]\nd: [1, b]\n"), Err(13));
        assert_eq!(check("a: [1, b]\nc: [1, b]\nd: 1\n"), Err(0));
        assert_eq!(check("a: [1, b]\nc: [1, b]\n---\n"), Err(0));
    }
}
