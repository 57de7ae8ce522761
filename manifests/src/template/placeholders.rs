//! Fills `__PILLAR__X__` and `$X`, the two forms that Kubernetes' scripts filled with sed.

use std::collections::HashSet;
use std::ops::Range;

use minijinja::Value;
use minijinja::value::ValueKind;

use super::Values;
use crate::problem::{Found, Problem};
use crate::setting_names::{PILLAR, SET};
use crate::yaml::{self, Intent, Node, Splice, line_end, line_start};

const PILLAR_PREFIX: &str = "__PILLAR__";
const STAND_IN: &str = "kbake0stand0in";
pub(super) const FEDERATIONS: &str = "federations_domain_map";

pub(super) fn render(text: &str, find_blanks: FindBlanks, values: &Values) -> Found<String> {
    let mut splices = Vec::new();
    // The indices of values that YAML might read as more than text.
    let mut suspects = Vec::new();
    for (range, name) in find_blanks(text) {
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
            splices.push((range.start..range.start, "- --federations=".to_owned()));
            map
        } else if let Some(value) = look_up(&name, values) {
            value.to_string()
        } else if text[line].trim_start().starts_with('#') {
            continue;
        } else {
            let hint = format!("give it one with {SET} pillar.{name}=VALUE, or in {PILLAR}");
            return Err(Problem::new(range.start, format!("{} has no value", &text[range]), hint));
        };
        if !value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._/".contains(&byte)) {
            suspects.push(splices.len());
        }
        splices.push((range, value));
    }
    check_structure(text, &splices, &suspects)?;
    yaml::splice(text, splices).map_err(Problem::unconfirmed)
}

/// A blank and the name of its value in the pillar. An escaped dollar sign has no name.
pub(super) type Blank = (Range<usize>, Option<String>);
pub(super) type FindBlanks = fn(&str) -> Vec<Blank>;

fn name_at(text: &str) -> &str {
    let in_name = |byte: &u8| byte.is_ascii_uppercase() || byte.is_ascii_digit() || *byte == b'_';
    &text[..text.bytes().take_while(in_name).count()]
}

/// `DNS__DOMAIN` stands for `dns_domain`.
fn pillar_key(name: &str) -> String {
    name.replace("__", "_").to_ascii_lowercase()
}

pub(super) fn pillar_blanks(text: &str) -> Vec<Blank> {
    let starts: Vec<_> =
        text.match_indices(PILLAR_PREFIX).map(|(start, _)| start).chain([text.len()]).collect();
    let blank = |pair: &[usize]| {
        let (name, _) = name_at(&text[pair[0] + PILLAR_PREFIX.len()..pair[1]]).rsplit_once("__")?;
        let end = pair[0] + PILLAR_PREFIX.len() + name.len() + "__".len();
        Some((pair[0]..end, Some(pillar_key(name))))
    };
    starts.windows(2).filter_map(blank).chain(short_blanks(text)).collect()
}

/// Later releases leave out the `PILLAR`, as in `__DNS__SERVER__`.
fn short_blanks(text: &str) -> impl Iterator<Item = Blank> {
    let mut end = 0;
    text.match_indices("__").filter_map(move |(start, _)| {
        if start < end {
            return None;
        }
        let word = name_at(&text[start..]);
        end = start + word.len();
        let name = word.strip_prefix("__")?.strip_suffix("__")?;
        // `__FILE__` and `APP__DB__HOST__` are some program's own.
        let is_blank = name.starts_with(|c: char| c.is_ascii_uppercase())
            && name.contains("__")
            && !word.contains(PILLAR_PREFIX)
            && !text[..start].ends_with(char::is_alphanumeric);
        is_blank.then(|| (start..end, Some(pillar_key(name))))
    })
}

pub(super) fn env_blanks(text: &str) -> Vec<Blank> {
    let blank = |(start, _): (usize, _)| {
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
    text.match_indices('$').filter_map(blank).collect()
}

fn look_up(name: &str, values: &Values) -> Option<Value> {
    // The scripts' variable and the pillar's key differ in this one case.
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
        ValueKind::Map => value.try_iter().ok()?.filter_map(pair).collect::<Vec<_>>().join(","),
        // Salt's pillar held the finished list item.
        _ => value.to_string().trim().trim_start_matches("- --federations=").to_owned(),
    };
    Some(map).filter(|map| !map.is_empty())
}

/// Confirms that each suspect value is read as the text that it is.
fn check_structure(text: &str, splices: &[Splice], suspects: &[usize]) -> Found<()> {
    let mut harmless = splices.to_vec();
    suspects.iter().for_each(|&index| harmless[index].1 = "x".into());
    let mut checked = HashSet::new();
    for (range, value) in
        suspects.iter().map(|&index| &splices[index]).filter(|(_, value)| checked.insert(value))
    {
        let [model, result] = [STAND_IN, value].map(|word| {
            let mut trial = harmless.clone();
            suspects
                .iter()
                .filter(|&&index| splices[index].1 == *value)
                .for_each(|&index| trial[index].1 = word.into());
            yaml::splice(text, trial).unwrap_or_default()
        });
        // A template that is broken whatever its values is reported when it is edited.
        let Ok(model) = yaml::parse(&model) else { break };
        if !yaml::parse(&result)
            .is_ok_and(|result| yaml::confirm(&model, &result, &Filled(value)).is_ok())
        {
            let message = format!(
                "the value {value:?} would change the structure of the YAML around {}",
                &text[range.clone()]
            );
            return Err(Problem::new(
                range.start,
                message,
                "use a value without line breaks, quotes or YAML's punctuation",
            ));
        }
    }
    Ok(())
}

/// Expects a value wherever the model has [`STAND_IN`].
struct Filled<'v>(&'v str);

impl Intent for Filled<'_> {
    fn scalar(&self, old: &Node<'_>) -> Option<String> {
        old.text().map(|text| text.replace(STAND_IN, self.0))
    }
}
