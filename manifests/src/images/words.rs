//! Finds references in free text: arguments, scripts, lists and configuration files.

use std::net::Ipv4Addr;
use std::ops::Range;

use kbake_common::reference::{DOCKER_HUB, canonical_registry, is_registry};

use super::candidate::{Evidence, Reason};
use super::label::{Label, is_address};
use super::name::{Written, is_public, kubernetes_root};

/// The ranges of `text` that look like references. `label` is that of the text as a whole.
pub(super) fn references(text: &str, label: Label) -> Vec<(Range<usize>, Evidence)> {
    let mut found = Vec::new();
    // With none of these, a word can be an image only as the whole value of its label.
    if label == Label::Other && memchr::memchr3(b'/', b':', b'=', text.as_bytes()).is_none() {
        return found;
    }
    let mut start = 0;
    for line in text.split_inclusive('\n') {
        let comment = text.len() > line.len() && line.trim_start().starts_with('#');
        let has_tag = |word: Range<usize>| Written::new(&line[word]).has_valid_version();
        // One value, one of a list of `name=value` lines, or a list of images.
        let is_value = !line.trim().contains(' ') || label.says_image() && words(line).all(has_tag);
        let whole = if is_value { label } else { Label::Other };
        let (mut previous, mut own, mut quoted, mut pulls) = (0..0, None, false, None);
        for word in words(line) {
            let gap = &line[previous.end..word.start];
            match label_before(line, previous, word.start).map(Label::of) {
                Some(Label::Other) => own = None,
                Some(label) => (own, quoted) = (Some(label), gap.contains(['"', '\''])),
                // A label covers all of `A="a:1 b:2"` and of `--a=a:1,b:2`.
                None => {
                    let listed = || gap.chars().all(|c| c == ',' || c == ' ' && quoted);
                    own = own.filter(|_| listed() && has_tag(word.clone()));
                }
            }
            let label = own.unwrap_or(whole).for_word(&line[word.clone()]);
            if let Some((range, mut evidence)) = examine(line, word.clone(), label) {
                if evidence == Evidence::Faint
                    && !is_address(&line[range.clone()])
                    && *pulls.get_or_insert_with(|| line.contains(" pull "))
                {
                    evidence = Evidence::Unlabelled;
                }
                let evidence =
                    if comment { Evidence::Against(Reason::Documentation) } else { evidence };
                if !comment || is_unmistakable(&line[range.clone()]) {
                    found.push((start + range.start..start + range.end, evidence));
                }
            }
            previous = word;
        }
        start += line.len();
    }
    found
}

/// Whether a reference is worth a word even where it has no effect.
pub(super) fn is_unmistakable(text: &str) -> bool {
    let image = Written::new(text);
    image.has_valid_version() && image.host().is_some_and(is_public)
}

/// The runs of characters that a reference or a URL can hold.
fn words(line: &str) -> impl Iterator<Item = Range<usize>> {
    let bytes = line.as_bytes();
    let in_word = move |at: &usize| {
        // `:-` starts a shell variable's default.
        let default = |at: usize| bytes[at..].starts_with(b":-");
        let plain = matches!(bytes[*at], b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'.' | b'_' | b'/' | b'@');
        plain
            || (bytes[*at] == b':' && !default(*at))
            || (bytes[*at] == b'-' && !default(at.saturating_sub(1)))
    };
    let mut end = 0;
    std::iter::from_fn(move || {
        let start = (end..bytes.len()).find(in_word)?;
        end = (start..bytes.len()).find(|at| !in_word(at)).unwrap_or(bytes.len());
        Some(start..end)
    })
}

/// The word before `at`, if it is a flag or is assigned to.
fn label_before(line: &str, previous: Range<usize>, at: usize) -> Option<&str> {
    let gap = line[previous.end..at].trim_matches([' ', '\t', '"', '\'']);
    let word = &line[previous];
    match gap {
        "=" | ":-" => Some(word),
        "" if word.starts_with('-') => Some(word),
        "" => word.strip_suffix(':'),
        _ => None,
    }
}

fn examine(line: &str, word: Range<usize>, label: Label) -> Option<(Range<usize>, Evidence)> {
    let (before, text, after) = (&line[..word.start], &line[word.clone()], &line[word.end..]);
    if label != Label::Other && is_public(text) {
        return Some((word, Evidence::Against(Reason::Prefix)));
    }
    if before.ends_with(['$', '%']) {
        return None;
    }
    if label != Label::Image && !text.contains('/') {
        let text = text.trim_end_matches(['.', ':']);
        let evidence = official(text).filter(|_| !after.starts_with(['$', '*', '?']))?;
        return Some((word.start..word.start + text.len(), evidence));
    }
    let against = |reason, end| Some((word.start..end, Evidence::Against(reason)));
    if let Some((scheme, rest)) = text.split_once("://") {
        return match scheme {
            "ko" => against(Reason::Placeholder, word.end),
            "docker" | "oci" => against(Reason::Url, word.end),
            _ if Written::new(rest).host().is_some_and(is_public) => against(Reason::Url, word.end),
            _ => None,
        };
    }

    let is_open = after.starts_with(['$', '{', '%', '<'])
        && text.ends_with(['/', ':', '@', '-', '_', '.'])
        || after.starts_with('$');
    let is_pattern = after.starts_with(['*', '?']);
    // The placeholder or the wildcard is part of what to report.
    let tail = || {
        after
            .bytes()
            .take(200)
            .take_while(|byte| byte.is_ascii_graphic() && !b"\"';,".contains(byte))
            .count()
    };
    let text = if is_open || is_pattern { text } else { text.trim_end_matches(['.', ':']) };
    let end = word.start + text.len() + if is_open || is_pattern { tail() } else { 0 };
    let image = Written::new(text);
    let public =
        image.host().is_some_and(|host| is_registry(host) && is_public(&canonical_registry(host)));
    let bare = image.version.is_empty();
    // A root is one step short of an image, and so is a Docker Hub user.
    let is_root = || {
        let on_hub = image.host().is_some_and(|host| canonical_registry(host) == DOCKER_HUB);
        on_hub && !image.path().contains('/')
            || kubernetes_root(&format!("{text}/x")).is_some_and(|(_, path)| path == "x")
    };

    if is_pattern {
        against(Reason::Pattern, end).filter(|_| public)
    } else if bare && is_open {
        against(Reason::Placeholder, end).filter(|_| public)
    } else if bare && public && (label == Label::Prefix || text.ends_with('/') || is_root()) {
        against(Reason::Prefix, end)
    } else if !image.has_valid_name() || !(bare || is_open || image.has_valid_version()) {
        against(Reason::Placeholder, end).filter(|_| public)
    } else if (bare && label == Label::Prefix)
        || (image.host().is_none() && !could_be_on_hub(image, label))
    {
        None
    } else {
        Some((
            word.start..end,
            if label == Label::Image { Evidence::Labelled } else { Evidence::Unlabelled },
        ))
    }
}

/// How much a word with no label and no slash looks like one of Docker Hub's official images.
fn official(text: &str) -> Option<Evidence> {
    memchr::memchr(b':', text.as_bytes())?;
    let image = Written::new(text);
    if !(image.has_valid_version()
        && image.has_valid_name()
        && could_be_on_hub(image, Label::Image))
    {
        return None;
    }
    let is_release = |tag: &str| {
        let numbers = tag.strip_prefix('v').unwrap_or(tag).split_once('.');
        tag.parse::<Ipv4Addr>().is_err()
            && numbers.is_some_and(|(major, rest)| {
                major.parse::<u32>().is_ok() && rest.starts_with(|c: char| c.is_ascii_digit())
            })
    };
    let telling = image.version.contains('@') || image.tag().is_some_and(is_release);
    Some(if telling { Evidence::Unlabelled } else { Evidence::Faint })
}

/// Tells `calico/node:v3` from `text/html`, `10.0.0.1:80` and `16:9`.
fn could_be_on_hub(image: Written<'_>, label: Label) -> bool {
    const SWITCHES: &[&str] = &[
        "allowed", "auto", "default", "disabled", "enabled", "false", "latest", "none", "null",
        "true",
    ];
    let (labelled, versioned) = (label == Label::Image, !image.version.is_empty());
    let is_word = image.name.starts_with(|c: char| c.is_ascii_lowercase());
    match image.name.split('/').count() {
        1 => labelled && is_word && !image.name.contains('.') && !SWITCHES.contains(&image.name),
        2 => (labelled || versioned) && image.name.contains(|c: char| c.is_ascii_lowercase()),
        _ => false,
    }
}
