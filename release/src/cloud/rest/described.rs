//! Reads what a cloud says of a thing. kbake needs a few fields of hundreds, and some come and go.

use jiff::Timestamp;
use serde_json::Value;

use crate::cloud::label::Tags;

/// The text at `pointer`, such as `/image/id`. It is empty if there is none.
pub(in crate::cloud) fn text<'a>(described: &'a Value, pointer: &str) -> &'a str {
    described.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

/// The items of the list at `pointer`, which clouds leave out if it is empty.
pub(in crate::cloud) fn items<'a>(described: &'a Value, pointer: &str) -> &'a [Value] {
    described.pointer(pointer).and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

pub(in crate::cloud) fn time(described: &Value, pointer: &str) -> Option<Timestamp> {
    text(described, pointer).parse().ok()
}

/// Those fields of an object that are text.
pub(in crate::cloud) fn tags(object: &Value) -> Tags {
    let fields = object.as_object().into_iter().flatten();
    fields.filter_map(|(key, value)| Some((key.clone(), value.as_str()?.to_owned()))).collect()
}
