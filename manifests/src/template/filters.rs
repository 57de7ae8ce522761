//! What Salt and Jinja2 give a template, and minijinja does not.

use std::fmt::Write;
use std::sync::Arc;

use minijinja::value::{Kwargs, Object, ValueKind};
use minijinja::{Environment, Error, ErrorKind, State, Value};

use super::rewrite::PERCENT;

pub(super) fn install(environment: &mut Environment<'_>) {
    // Quoted text is marked as safe, which exempts it from the check in `printed`.
    let safe = Value::from_safe_string;
    environment.add_filter("tojson", move |value: Value| json(&value, "<>&'").map(safe));
    // JSON is YAML, so it serves for all of Salt's ways to quote a value.
    for name in ["json", "yaml_encode"] {
        environment.add_filter(name, move |value: Value| json(&value, "").map(safe));
    }
    environment.add_filter("yaml_dquote", move |text: String| safe(quoted(&text, "")));
    environment.add_filter("yaml_squote", move |text: String| {
        safe(format!("'{}'", text.replace('\'', "''")))
    });
    environment.add_function("raise", |message: String| Err::<Value, _>(invalid(message)));
    environment.add_global("salt", Value::from_object(Salt(String::new())));
    environment.add_filter(PERCENT, percent);
    environment.add_filter("int", int);
    environment.add_filter("round", round);
}

/// Jinja2's `int` filter, which gives 0 for a value that is not a number.
fn int(
    state: &State<'_, '_>,
    value: &Value,
    default: Option<Value>,
    base: Option<u32>,
    kwargs: Kwargs,
) -> Result<Value, Error> {
    let default = default.or_else(|| (!kwargs.has("default")).then(|| Value::from(0)));
    minijinja::filters::int(state, value, default, base, kwargs)
}

/// Jinja2's `round` filter, which returns a float for `ceil` and `floor`, even from an integer.
fn round(
    value: Value,
    precision: Option<i32>,
    method: Option<&str>,
    kwargs: Kwargs,
) -> Result<Value, Error> {
    let directed =
        matches!(method.or(kwargs.peek::<Option<&str>>("method")?), Some("ceil" | "floor"));
    let rounded = minijinja::filters::round(value, precision, method, kwargs)?;
    Ok(match rounded.as_i64() {
        Some(integer) if directed => Value::from(integer as f64),
        _ => rounded,
    })
}

pub(super) fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidOperation, message.into())
}

/// `format % arguments`, as in Python.
fn percent(state: &mut State<'_, '_>, format: Value, arguments: Value) -> Result<Value, Error> {
    let arguments =
        if arguments.is_tuple() { arguments.try_iter()?.collect() } else { vec![arguments] };
    if arguments.iter().any(Value::is_undefined) {
        return Err(ErrorKind::UndefinedError.into());
    }
    state.apply_filter("format", &[vec![format], arguments].concat())
}

/// The `salt` object, with the dotted name that has been looked up in it so far.
///
/// Only `pillar.get` and `grains.get` can be called, since the rest need a Salt master.
#[derive(Debug)]
struct Salt(String);

impl Object for Salt {
    fn get_value(self: &Arc<Self>, name: &Value) -> Option<Value> {
        Some(Value::from_object(Self(format!("{}.{name}", self.0))))
    }

    fn call(
        self: &Arc<Self>,
        state: &mut State<'_, '_>,
        arguments: &[Value],
    ) -> Result<Value, Error> {
        match self.0.trim_start_matches('.') {
            "pillar.get" => Ok(look_up(state, "pillar", arguments)),
            "grains.get" => Ok(look_up(state, "grains", arguments)),
            name => Err(invalid(format!(
                "salt['{name}'] needs a Salt master, and kbake renders offline"
            ))),
        }
    }

    fn call_method(
        self: &Arc<Self>,
        state: &mut State<'_, '_>,
        name: &str,
        arguments: &[Value],
    ) -> Result<Value, Error> {
        Arc::new(Self(format!("{}.{name}", self.0))).call(state, arguments)
    }
}

/// `salt['pillar.get']('outer:inner', default)`.
fn look_up(state: &State<'_, '_>, root: &str, arguments: &[Value]) -> Value {
    let path = arguments.first().map(Value::to_string).unwrap_or_default();
    let found = state
        .lookup(root)
        .and_then(|root| path.split(':').try_fold(root, |value, key| value.get_attr(key).ok()));
    let default = arguments.get(1).map(|given| {
        if given.is_kwargs() {
            given.get_attr("default").unwrap_or_default()
        } else {
            given.clone()
        }
    });
    found.filter(|found| !found.is_undefined()).or(default).unwrap_or_else(|| "".into())
}

/// Writes `value` as Python's `json.dumps` does, with sorted keys. Each of `escaped` becomes `\u00XX`.
fn json(value: &Value, escaped: &str) -> Result<String, Error> {
    let join = |parts: Result<Vec<String>, Error>| parts.map(|parts| parts.join(", "));
    Ok(match value.kind() {
        ValueKind::Undefined => return Err(ErrorKind::UndefinedError.into()),
        ValueKind::None => "null".into(),
        ValueKind::Bool => value.is_true().to_string(),
        ValueKind::Number => value.to_string(),
        ValueKind::Seq | ValueKind::Iterable => {
            format!("[{}]", join(value.try_iter()?.map(|item| json(&item, escaped)).collect())?)
        }
        ValueKind::Map => {
            let mut keys: Vec<_> = value.try_iter()?.collect();
            keys.sort();
            let entry = |key: &Value| {
                Ok(format!(
                    "{}: {}",
                    quoted(&key.to_string(), escaped),
                    json(&value.get_item(key)?, escaped)?
                ))
            };
            format!("{{{}}}", join(keys.iter().map(entry).collect())?)
        }
        _ => quoted(&value.to_string(), escaped),
    })
}

fn quoted(text: &str, escaped: &str) -> String {
    let mut quoted = String::from('"');
    for character in text.chars() {
        match "\"\\\n\r\t\x08\x0c".find(character) {
            Some(index) => quoted.extend(['\\', char::from(br#""\nrtbf"#[index])]),
            None if matches!(character, ' '..='~') && !escaped.contains(character) => {
                quoted.push(character)
            }
            // Go's YAML parser, and so kubectl, refuses the surrogate pairs that JSON would write.
            None if character > '\u{ffff}' && escaped.is_empty() => quoted.push(character),
            None => character
                .encode_utf16(&mut [0; 2])
                .iter()
                .for_each(|unit| _ = write!(quoted, "\\u{unit:04x}")),
        }
    }
    quoted + "\""
}
