//! Fills `__PILLAR__X__` and `$X`, the two forms that Kubernetes' scripts filled with sed.

use std::ops::Range;

use itertools::Itertools;
use minijinja::Value;
use minijinja::value::ValueKind;

use super::{Values, structure};
use crate::problem::{Problem, TextResult};
use crate::setting_names::{PILLAR, SET};
use crate::yaml::{self, line_end, line_start};

const PILLAR_PREFIX: &str = "__PILLAR__";
/// The one value that old DNS templates put alone on a line, as a whole list item.
pub(super) const FEDERATIONS: &str = "federations_domain_map";
pub(super) const FEDERATIONS_FLAG: &str = "- --federations=";

/// A placeholder's range, and the name of its value in the pillar. An escaped `$` has no name.
type Placeholder = (Range<usize>, Option<String>);

/// Replaces each of the `placeholders` in `text` with its value.
pub(super) fn fill(
    text: &str,
    placeholders: Vec<Placeholder>,
    values: &Values,
) -> TextResult<String> {
    let mut splices = Vec::new();
    // The values that YAML might read as more than text, and the placeholder of each.
    let mut risky_values = Vec::new();
    let mut risky_ranges = Vec::new();
    for (range, name) in placeholders {
        let Some(name) = name else {
            splices.push((range, "$".to_owned()));
            continue;
        };
        let line = line_start(text, range.start)..line_end(text, range.end);
        let value = if name == FEDERATIONS && text[line.clone()].trim() == &text[range.clone()] {
            let Some(map) = federations(values) else {
                let rest = &text[line.end..];
                let line_break = if rest.starts_with("\r\n") { 2 } else { rest.len().min(1) };
                splices.push((line.start..line.end + line_break, String::new()));
                continue;
            };
            splices.push((range.start..range.start, FEDERATIONS_FLAG.to_owned()));
            map
        } else if let Some(value) = look_up(&name, values) {
            value.to_string()
        } else if text[line].trim_start().starts_with('#') {
            continue;
        } else {
            let hint = format!("give it one with {SET} pillar.{name}=VALUE, or in {PILLAR}");
            return Err(Problem::new(range.start, format!("{} has no value", &text[range]), hint));
        };
        if structure::is_risky(&value) {
            splices.push((range.clone(), structure::stand_in(risky_values.len())));
            risky_values.push(value);
            risky_ranges.push(range);
        } else {
            splices.push((range, value));
        }
    }

    let model = yaml::splice(text, splices).map_err(Problem::unconfirmed)?;
    let filled = structure::fill(&model, &risky_values, None);
    let Some(index) = structure::find_misread(&model, &risky_values, &filled) else {
        return Ok(filled);
    };
    // The message leaves the value out, since it can be a password.
    let range = risky_ranges[index].clone();
    let message = format!("the value of {} {}", &text[range.clone()], structure::MISREAD);
    let hint = "put the placeholder in quotes, or use a value without line breaks, quotes or YAML's punctuation; write a number in plain decimal, and a boolean as true or false";
    Err(Problem::new(range.start, message, hint))
}

/// The run of capitals, digits and underscores that `text` starts with.
fn name_at(text: &str) -> &str {
    let in_name = |byte: &u8| byte.is_ascii_uppercase() || byte.is_ascii_digit() || *byte == b'_';
    &text[..text.bytes().take_while(in_name).count()]
}

/// `DNS__DOMAIN` stands for `dns_domain`.
fn pillar_key(name: &str) -> String {
    name.replace("__", "_").to_ascii_lowercase()
}

/// Finds the placeholders of the form `__PILLAR__DNS__DOMAIN__`.
pub(super) fn find_pillar(text: &str) -> Vec<Placeholder> {
    let starts: Vec<_> =
        text.match_indices(PILLAR_PREFIX).map(|(start, _)| start).chain([text.len()]).collect();
    let placeholder = |pair: &[usize]| {
        let (name, _) = name_at(&text[pair[0] + PILLAR_PREFIX.len()..pair[1]]).rsplit_once("__")?;
        let end = pair[0] + PILLAR_PREFIX.len() + name.len() + "__".len();
        Some((pair[0]..end, Some(pillar_key(name))))
    };
    starts.windows(2).filter_map(placeholder).chain(find_short(text)).collect()
}

/// Later releases leave out the `PILLAR`, as in `__DNS__SERVER__`.
fn find_short(text: &str) -> impl Iterator<Item = Placeholder> {
    let mut end = 0;
    text.match_indices("__").filter_map(move |(start, _)| {
        if start < end {
            return None;
        }
        let word = name_at(&text[start..]);
        end = start + word.len();
        let name = word.strip_prefix("__")?.strip_suffix("__")?;
        // `__FILE__` and `APP__DB__HOST__` belong to other programs.
        let is_placeholder = name.starts_with(|c: char| c.is_ascii_uppercase())
            && name.contains("__")
            && !word.contains(PILLAR_PREFIX)
            && !text[..start].ends_with(char::is_alphanumeric);
        is_placeholder.then(|| (start..end, Some(pillar_key(name))))
    })
}

/// Finds the placeholders of the forms `$NAME` and `${NAME}`.
pub(super) fn find_env(text: &str) -> Vec<Placeholder> {
    let placeholder = |(start, _): (usize, _)| {
        let braced = text[start..].starts_with("${");
        let first = start + 1 + usize::from(braced);
        let name = name_at(&text[first..]);
        let (end, after) = (first + name.len(), &text[first + name.len()..]);
        let closed = if braced {
            after.starts_with('}')
        } else {
            !after.starts_with(|c: char| c.is_ascii_lowercase())
        };
        if !closed || !name.starts_with(|c: char| c.is_ascii_uppercase()) {
            None
        } else if text[..start].ends_with('$') {
            Some((start - 1..start + 1, None))
        } else {
            Some((start..end + usize::from(braced), Some(name.to_ascii_lowercase())))
        }
    };
    text.match_indices('$').filter_map(placeholder).collect()
}

fn look_up(name: &str, values: &Values) -> Option<Value> {
    // Kubernetes' scripts call the pillar's `dns_server` `DNS_SERVER_IP`.
    let alias = if name == "dns_server_ip" { "dns_server" } else { name };
    let upper = name.to_ascii_uppercase();
    [&[&*upper][..], &["pillar", name], &["pillar", alias], &[name]]
        .into_iter()
        .find_map(|path| values.as_written(path))
}

/// The federation domain map as `name=domain,name=domain`, if there is one.
pub(super) fn federations(values: &Values) -> Option<String> {
    let value = look_up(FEDERATIONS, values)?;
    let pair = |name: Value| Some(format!("{name}={}", value.get_item(&name).ok()?));
    let map = match value.kind() {
        ValueKind::Map => value.try_iter().ok()?.filter_map(pair).join(","),
        // An old Salt pillar holds the whole list item, with its dash and flag.
        _ => value.to_string().trim().trim_start_matches(FEDERATIONS_FLAG).to_owned(),
    };
    Some(map).filter(|map| !map.is_empty())
}
