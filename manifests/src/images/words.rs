//! Finds references in free text: arguments, scripts, lists and configuration files.

use std::ops::Range;

use kbake_common::reference::{DOCKER_HUB, canonical_registry, is_registry};

use super::candidate::Evidence;
use super::findings::{Reason, Severity};
use super::label::{Label, is_address};
use super::name::{RawReference, is_kubernetes_root, is_public};
use super::split::host_of_prefix;

pub(super) const DOCUMENTATION: Evidence = Evidence::Stays(Severity::Note, Reason::Documentation);

/// The ranges of `text` that look like references. `label` is that of the text as a whole.
pub(super) fn references(text: &str, label: Label) -> Vec<(Range<usize>, Evidence)> {
    let mut found = Vec::new();
    // With no label and none of these characters, no word can be an image.
    if label == Label::Other && memchr::memchr3(b'/', b':', b'=', text.as_bytes()).is_none() {
        return found;
    }
    let mut start = 0;
    for line in text.split_inclusive('\n') {
        let is_comment = text.len() > line.len() && line.trim_start().starts_with('#');
        for (range, evidence) in references_in_line(line, label) {
            if !is_comment || is_unmistakable(&line[range.clone()]) {
                let evidence = if is_comment { DOCUMENTATION } else { evidence };
                found.push((start + range.start..start + range.end, evidence));
            }
        }
        start += line.len();
    }
    found
}

fn references_in_line(line: &str, text_label: Label) -> Vec<(Range<usize>, Evidence)> {
    let has_tag = |word: Range<usize>| RawReference::new(&line[word]).has_valid_version();
    // The label of the whole text covers a single value or a list of images, but not a command.
    let is_value =
        !line.trim().contains(' ') || text_label.says_image() && words(line).all(has_tag);
    let line_label = if is_value { text_label } else { Label::Other };
    let pulls = line.contains(" pull ");

    let mut found = Vec::new();
    let mut previous = 0..0;
    // The label of the last flag or assignment in the line, while it applies.
    let mut inline_label = None;
    let mut is_quoted = false;
    for word in words(line) {
        let gap = &line[previous.end..word.start];
        match label_before(line, previous, word.start).map(Label::of) {
            Some(Label::Other) => inline_label = None,
            Some(label) => (inline_label, is_quoted) = (Some(label), gap.contains(['"', '\''])),
            // A label covers all of `A="a:1 b:2"` and of `--a=a:1,b:2`.
            None => {
                let continues_list = || gap.chars().all(|c| c == ',' || c == ' ' && is_quoted);
                inline_label = inline_label.filter(|_| continues_list() && has_tag(word.clone()));
            }
        }
        let label = inline_label.unwrap_or(line_label).for_word(&line[word.clone()]);
        if let Some((range, evidence)) = examine(line, word.clone(), label) {
            let is_pulled = pulls
                && matches!(evidence, Evidence::Faint | Evidence::Unlabelled)
                && has_tag(range.clone())
                && !is_address(&line[range.clone()]);
            found.push((range, if is_pulled { Evidence::Pulled } else { evidence }));
        }
        previous = word;
    }
    found
}

/// Whether `text` has a tag and a well-known registry, and so gets a note even in documentation.
pub(super) fn is_unmistakable(text: &str) -> bool {
    let image = RawReference::new(text);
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

/// Judges one word of `line`. Returns the range of the reference, which can differ from the word's.
fn examine(line: &str, word: Range<usize>, label: Label) -> Option<(Range<usize>, Evidence)> {
    let (before, text, after) = (&line[..word.start], &line[word.clone()], &line[word.end..]);
    let prefix_severity = Severity::error_if(matches!(label, Label::Image | Label::ImagePrefix));
    let prefix = Evidence::Stays(prefix_severity, Reason::Prefix);
    if label != Label::Other && is_public(text) {
        return Some((word, prefix));
    }
    if before.ends_with(['$', '%']) {
        return None;
    }
    let has_public_host = |text| {
        let host = RawReference::new(text).host();
        host.is_some_and(|host| is_registry(host) && is_public(&canonical_registry(host)))
    };
    if label.says_prefix() && !has_public_host(text) && host_of_prefix(text).is_some() {
        return Some((word, Evidence::RegistrySetting));
    }
    if label != Label::Image && !text.contains('/') {
        let text = text.trim_end_matches(['.', ':']);
        let evidence = official_image(text).filter(|_| !after.starts_with(['$', '*', '?']))?;
        return Some((word.start..word.start + text.len(), evidence));
    }
    let placeholder = Evidence::Stays(Severity::Warning, Reason::Placeholder);
    if let Some((scheme, rest)) = text.split_once("://") {
        let is_registry_url = matches!(scheme, "docker" | "oci") || has_public_host(rest);
        let url = is_registry_url.then_some(Evidence::Stays(Severity::Note, Reason::Url));
        return Some((word, if scheme == "ko" { placeholder } else { url? }));
    }

    let ends_in_variable = after.starts_with('$')
        || after.starts_with(['{', '%', '<']) && text.ends_with(['/', ':', '@', '-', '_', '.']);
    let is_pattern = after.starts_with(['*', '?']);
    let (text, suffix_length) = if ends_in_variable || is_pattern {
        // The variable or the wildcard is part of what to report.
        let is_in_suffix = |byte: &u8| byte.is_ascii_graphic() && !b"\"';,".contains(byte);
        (text, after.bytes().take(200).take_while(is_in_suffix).count())
    } else {
        (text.trim_end_matches(['.', ':']), 0)
    };
    let image = RawReference::new(text);
    let has_no_version = image.version.is_empty();
    let is_valid =
        image.has_valid_name() && (has_no_version || ends_in_variable || image.has_valid_version());
    let if_public = |evidence| has_public_host(text).then_some(evidence);

    let evidence = if is_pattern {
        if_public(Evidence::Stays(Severity::Warning, Reason::Pattern))?
    } else if has_no_version && ends_in_variable {
        if_public(placeholder)?
    } else if has_no_version
        && has_public_host(text)
        && (label.says_prefix() || is_namespace(image))
    {
        prefix
    } else if !is_valid {
        if_public(placeholder)?
    } else if has_no_version && label.says_prefix()
        || image.host().is_none() && !could_be_on_hub(image, label)
    {
        return None;
    } else if label == Label::Image {
        Evidence::Labelled
    } else {
        Evidence::Unlabelled
    };
    Some((word.start..word.start + text.len() + suffix_length, evidence))
}

/// Whether a name is one segment short of an image, as `docker.io/istio` and `registry.k8s.io` are.
fn is_namespace(image: RawReference<'_>) -> bool {
    let is_on_hub = image.host().is_some_and(|host| canonical_registry(host) == DOCKER_HUB);
    image.name.ends_with('/')
        || is_on_hub && !image.path().contains('/')
        || is_kubernetes_root(image.name)
}

/// How much a word with no label and no slash looks like one of Docker Hub's official images.
fn official_image(text: &str) -> Option<Evidence> {
    memchr::memchr(b':', text.as_bytes())?;
    let image = RawReference::new(text);
    if !(image.has_valid_version()
        && image.has_valid_name()
        && could_be_on_hub(image, Label::Image))
    {
        return None;
    }
    let is_likely = image.has_digest() || image.has_release_tag();
    Some(if is_likely { Evidence::Unlabelled } else { Evidence::Faint })
}

/// Tells `calico/node:v3` from `text/html`, `10.0.0.1:80` and `16:9`.
fn could_be_on_hub(image: RawReference<'_>, label: Label) -> bool {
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
