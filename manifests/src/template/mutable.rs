//! Lists and dicts that a template can change, as in `{% do vars.update(..) %}`.
//!
//! minijinja's own lists and dicts are immutable, and it has no hook for literals. So every `{% set %}` is
//! rewritten to pass its value through a filter that swaps them for these. That filter also
//! stops a value that nests ever deeper.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use indexmap::IndexMap;
use minijinja::value::{Enumerator, Object, ObjectRepr, ValueKind};
use minijinja::{Environment, Error, ErrorKind, State, Value};

use super::filters::invalid;
use super::rewrite::{ASSIGNED, PASSED};
use crate::yaml::MAX_DEPTH;

pub(super) fn install(environment: &mut Environment<'_>) {
    // Adding lists costs minijinja no fuel, so a macro could double one at each call.
    environment.add_function(PASSED, |state: &State<'_, '_>, arguments: Value| {
        let lists = arguments.try_iter()?.filter(|argument| argument.as_object().is_some());
        state.consume_fuel(lists.filter_map(|list| list.len()).sum::<usize>() as u64 / 16)
    });
    environment.add_filter(ASSIGNED, |state: &State<'_, '_>, value: Value| {
        charge_for(state, &value, 0).map(|()| make_mutable(value))
    });
}

/// The dotted names of the user's values that templates have read.
pub(super) type ReadLog = Arc<Mutex<HashSet<String>>>;

/// A mapping of the user's values. Reading a key adds `prefix` and the key to `log`.
pub(super) fn logged_dict(entries: IndexMap<Value, Value>, prefix: String, log: &ReadLog) -> Value {
    Value::from_object(Dict { entries: Mutex::new(entries), log: Some((prefix, log.clone())) })
}

/// Swaps the plain lists and dicts in `value` for ones that can change.
pub(super) fn make_mutable(value: Value) -> Value {
    if let Some(items) = value.downcast_object_ref::<Vec<Value>>() {
        Value::from_object(List(Mutex::new(items.iter().cloned().map(make_mutable).collect())))
    } else if let Some(entries) = value.downcast_object_ref::<IndexMap<Value, Value>>() {
        let entries = entries.iter().map(|(key, value)| (key.clone(), make_mutable(value.clone())));
        Value::from_object(Dict { entries: Mutex::new(entries.collect()), log: None })
    } else if value.kind() == ValueKind::Iterable
        && let Ok(items) = value.try_iter()
    {
        // minijinja adds two lists into a lazy iterator, where Python gives a list that can change.
        Value::from_object(List(Mutex::new(items.map(make_mutable).collect())))
    } else {
        value
    }
}

/// Counts the size of `value` against the template's limit of steps, and refuses one that holds itself.
fn charge_for(state: &State<'_, '_>, value: &Value, depth: usize) -> Result<(), Error> {
    if depth > MAX_DEPTH {
        return Err(invalid(format!(
            "a value holds itself, or passes the limit of {MAX_DEPTH} levels"
        )));
    }
    state.consume_fuel(1)?;
    match value.kind() {
        ValueKind::Seq | ValueKind::Iterable => {
            value.try_iter()?.try_for_each(|item| charge_for(state, &item, depth + 1))
        }
        ValueKind::Map => value
            .try_iter()?
            .try_for_each(|key| charge_for(state, &value.get_item(&key)?, depth + 1)),
        _ => Ok(()),
    }
}

/// Runs a method that may store its arguments. They are counted again afterwards, to find a new cycle.
fn storing(
    state: &State<'_, '_>,
    arguments: &[Value],
    method: impl FnOnce(Vec<Value>) -> Result<Value, Error>,
) -> Result<Value, Error> {
    let charge_for_all =
        |values: &[Value]| values.iter().try_for_each(|value| charge_for(state, value, 0));
    charge_for_all(arguments)?;
    let result = method(arguments.iter().cloned().map(make_mutable).collect())?;
    charge_for_all(arguments).map(|()| result)
}

pub(super) fn lock<T>(cell: &Mutex<T>) -> MutexGuard<'_, T> {
    cell.lock().unwrap_or_else(PoisonError::into_inner)
}

#[derive(Debug)]
struct Dict {
    entries: Mutex<IndexMap<Value, Value>>,
    /// For a mapping of the user's values: its dotted name with a final dot, and the log of reads.
    log: Option<(String, ReadLog)>,
}

impl Dict {
    fn log_read(&self, key: &Value) {
        if let Some((prefix, log)) = &self.log {
            lock(log).insert(format!("{prefix}{key}"));
        }
    }
}

impl Object for Dict {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.log_read(key);
        lock(&self.entries).get(key).cloned()
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        let keys: Vec<_> = lock(&self.entries).keys().cloned().collect();
        keys.iter().for_each(|key| self.log_read(key));
        Enumerator::Values(keys)
    }

    fn enumerator_len(self: &Arc<Self>) -> Option<usize> {
        Some(lock(&self.entries).len())
    }

    fn call_method(
        self: &Arc<Self>,
        state: &mut State<'_, '_>,
        method: &str,
        arguments: &[Value],
    ) -> Result<Value, Error> {
        if !matches!(method, "update" | "setdefault" | "pop") {
            return Err(ErrorKind::UnknownMethod.into());
        }
        storing(state, arguments, |arguments| match (method, &arguments[..]) {
            ("update", others) => {
                for other in others {
                    for key in other.try_iter()? {
                        let value = other.get_item(&key)?;
                        lock(&self.entries).insert(key, value);
                    }
                }
                Ok(().into())
            }
            ("setdefault", [key, default]) if key.as_object().is_none() => {
                self.log_read(key);
                Ok(lock(&self.entries).entry(key.clone()).or_insert(default.clone()).clone())
            }
            ("pop", [key, default @ ..]) if key.as_object().is_none() => {
                self.log_read(key);
                let popped = lock(&self.entries).shift_remove(key).or(default.first().cloned());
                popped.ok_or_else(|| invalid(format!("there is no key {key} to pop")))
            }
            _ => Err(invalid(format!("wrong arguments for {method}"))),
        })
    }
}

#[derive(Debug)]
struct List(Mutex<Vec<Value>>);

impl Object for List {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Seq
    }

    fn get_value(self: &Arc<Self>, index: &Value) -> Option<Value> {
        lock(&self.0).get(index.as_usize()?).cloned()
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Seq(lock(&self.0).len())
    }

    fn call_method(
        self: &Arc<Self>,
        state: &mut State<'_, '_>,
        method: &str,
        arguments: &[Value],
    ) -> Result<Value, Error> {
        if !matches!(method, "append" | "extend" | "insert" | "pop") {
            return Err(ErrorKind::UnknownMethod.into());
        }
        storing(state, arguments, |arguments| {
            let length = lock(&self.0).len() as i64;
            let index = |given: &Value| {
                given.as_i64().map(|index| if index < 0 { index + length } else { index })
            };
            let wrong = || invalid(format!("wrong arguments for {method}"));
            match (method, &arguments[..]) {
                ("append", [item]) => lock(&self.0).push(item.clone()),
                ("extend", [items]) => {
                    let items: Vec<_> = items.try_iter()?.collect();
                    lock(&self.0).extend(items);
                }
                ("insert", [at, item]) => lock(&self.0)
                    .insert(index(at).ok_or_else(wrong)?.clamp(0, length) as usize, item.clone()),
                ("pop", at) => {
                    let at = at
                        .first()
                        .map_or(Some(length - 1), index)
                        .filter(|at| (0..length).contains(at));
                    return Ok(lock(&self.0).remove(at.ok_or_else(wrong)? as usize));
                }
                _ => return Err(wrong()),
            }
            Ok(().into())
        })
    }
}
